#pragma once

#include <cstdint>
#include <memory>

#include "backends/cpu/column_balance.h"
#include "backends/cpu/panel_cache.h"
#include "keel/device/host_storage.h"
#include "keel/device/tiling.h"
#include "kernels/cpu/segment_layout.h"
#include "os/thread_pool.h"

namespace keel::cpu {

enum class Arrangement : std::uint8_t {
  kCanonical,
  kPanels,  ///< A matmul's weight: kernels::PanelLayout.
  kKeys,    ///< Attention's F16 or Q8_0 keys and values: [segment][group] of kernels::SegmentLayout.
  kValues,
};

/// Rearranges a tensor only if every one of its uses can read the result.
Arrangement choose_arrangement(const StorageRequest& request);
std::size_t storage_bytes(const StorageRequest& request, int lanes);

/// Finds one head of one slot among the segments of keys or values [slots, groups, size].
class CacheLayout {
 public:
  CacheLayout(Arrangement arrangement, const TensorType& type, int lanes);

  const kernels::SegmentLayout& segment() const { return segment_; }
  std::size_t bytes() const { return segment_start(segments_, 0); }
  std::size_t segment_start(std::int64_t segment, std::int64_t group) const {
    return static_cast<std::size_t>(segment * groups_ + group) * segment_.bytes();
  }

  /// `head` is canonical.
  void store_head(std::byte* cache, std::int64_t slot, std::int64_t group, const std::byte* head) const {
    segment_.pack(head, slot % kernels::kSegmentSlots,
                  cache + segment_start(slot / kernels::kSegmentSlots, group));
  }
  void load_head(const std::byte* cache, std::int64_t slot, std::int64_t group, std::byte* head) const {
    segment_.unpack(cache + segment_start(slot / kernels::kSegmentSlots, group),
                    slot % kernels::kSegmentSlots, head);
  }

 private:
  kernels::SegmentLayout segment_;
  std::int64_t segments_;
  std::int64_t groups_;
};

/// Storage in any arrangement but the canonical one. It is the only copy: reads undo the arrangement.
class ArrangedStorage : public backend::HostStorage, public backend::Tiling {
 public:
  ArrangedStorage(HostBuffer buffer, Arrangement arrangement, const TensorType& type, std::size_t tile_size)
      : HostStorage(std::move(buffer)),
        Tiling(tile_size, type.bytes()),
        arrangement_(arrangement),
        type_(type) {}

  Arrangement arrangement() const { return arrangement_; }
  const TensorType& type() const { return type_; }
  ColumnBalance& balance() { return balance_; }
  /// Set if the weight is read on demand. The bytes are then the cache's slots.
  std::unique_ptr<PanelCache> cache;
  /// If set, it shares large reads, such as those of experts that a card borrows.
  ThreadPool* pool = nullptr;

  Status write(std::size_t offset, std::span<const std::byte> bytes) final {
    if (cache) return {StatusCode::kUnsupported, "a weight that is read on demand cannot be written"};
    if (arrangement_ == Arrangement::kPanels) balance_.observe(type_, offset, bytes);
    write_tiles(offset, bytes);
    return {};
  }
  Status read(std::size_t offset, std::span<std::byte> bytes) const final {
    if (cache || pool == nullptr) return read_alone(offset, bytes);
    read_in_parallel(offset, bytes);
    return {};
  }
  /// Reads without the pool's help. A thread that works for the pool would wait for itself in `read`.
  Status read_alone(std::size_t offset, std::span<std::byte> bytes) const {
    if (cache) return cache->read(offset, bytes);
    read_tiles(offset, bytes);
    return {};
  }

 private:
  void read_in_parallel(std::size_t offset, std::span<std::byte> bytes) const;

  Arrangement arrangement_;
  TensorType type_;
  ColumnBalance balance_;
};

/// `delay` is for a PanelCache.
Result<std::unique_ptr<backend::HostStorage>> make_storage(const StorageRequest& request, int lanes,
                                                           ThreadPool& pool, int delay);

}  // namespace keel::cpu
