#include "backends/cpu/storage.h"

#include <algorithm>

#include "base/checked.h"
#include "kernels/cpu/panel_layout.h"
#include "os/pages.h"

namespace keel::cpu {
namespace {

using kernels::PanelLayout;
using kernels::SegmentLayout;

/// A tile is a panel.
class PanelStorage final : public ArrangedStorage {
 public:
  PanelStorage(HostBuffer buffer, const TensorType& type, int lanes)
      : ArrangedStorage(std::move(buffer), Arrangement::kPanels, type,
                        type.row_bytes() * static_cast<std::size_t>(lanes)),
        layout_(type.dtype, type.shape.row_size(), lanes) {}

 private:
  int rows_in(std::size_t bytes) const { return static_cast<int>(bytes / layout_.row_bytes()); }

  void pack(std::size_t tile, std::span<const std::byte> canonical) override {
    layout_.pack(canonical.data(), rows_in(canonical.size()), data() + tile * layout_.panel_bytes());
  }
  void unpack(std::size_t tile, std::span<std::byte> canonical) const override {
    std::byte* row = canonical.data();
    for (int lane = 0; lane < rows_in(canonical.size()); ++lane, row += layout_.row_bytes()) {
      layout_.unpack_row(data() + tile * layout_.panel_bytes(), lane, row);
    }
  }

  PanelLayout layout_;
};

/// A tile is one head of one slot.
class CacheStorage final : public ArrangedStorage {
 public:
  CacheStorage(HostBuffer buffer, Arrangement kind, const TensorType& type, int lanes)
      : ArrangedStorage(std::move(buffer), kind, type, type.row_bytes()), layout_(kind, type, lanes) {}

 private:
  std::int64_t slot(std::size_t tile) const { return static_cast<std::int64_t>(tile) / type().shape[1]; }
  std::int64_t group(std::size_t tile) const { return static_cast<std::int64_t>(tile) % type().shape[1]; }

  void pack(std::size_t tile, std::span<const std::byte> canonical) override {
    layout_.store_head(data(), slot(tile), group(tile), canonical.data());
  }
  void unpack(std::size_t tile, std::span<std::byte> canonical) const override {
    layout_.load_head(data(), slot(tile), group(tile), canonical.data());
  }

  CacheLayout layout_;
};

/// Whether the uses include `main`, and nothing else but the `others`.
bool used_for(const StorageRequest& request, Use main, std::initializer_list<Use> others = {}) {
  const std::span<const Use> uses = request.uses;
  return std::find(uses.begin(), uses.end(), main) != uses.end() &&
         std::all_of(uses.begin(), uses.end(),
                     [&](Use use) { return use == main || std::ranges::count(others, use) > 0; });
}

/// Packs in parallel, and evicts each batch of the source so that a weight is never resident twice.
void fill(ArrangedStorage& storage, const HostBuffer& contents, ThreadPool& pool) {
  const auto whole_tiles = [&](std::size_t bytes) { return round_up(bytes, storage.tile_bytes()); };
  const std::size_t piece = whole_tiles(std::size_t{128} << 10);
  const std::size_t batch_bytes = round_up(std::size_t{16} << 20, piece);
  for (std::size_t start = 0; start < contents.size(); start += batch_bytes) {
    const HostBuffer batch = contents.slice(start, batch_bytes);
    pool.for_ranges(static_cast<std::int64_t>(ceil_div(batch.size(), piece)), [&](std::size_t begin,
                                                                                  std::size_t end) {
      storage.write_tiles(start + begin * piece, batch.slice(begin * piece, (end - begin) * piece).bytes());
    });
    batch.evict();
  }
}

/// A small weight is copied: in place it could keep a whole huge page of its file resident.
Result<std::unique_ptr<backend::HostStorage>> make_canonical(const StorageRequest& request) {
  KEEL_ASSIGN(auto storage, backend::HostStorage::create(request));
  if (request.type.bytes() < kHugePage) KEEL_TRY(storage->make_writable());
  return storage;
}

}  // namespace

void ArrangedStorage::read_in_parallel(std::size_t offset, std::span<std::byte> bytes) const {
  constexpr std::size_t kLeastBytes = std::size_t{1} << 20;
  const std::size_t tile = tile_bytes();
  if (bytes.size() < kLeastBytes + tile) return read_tiles(offset, bytes);
  // A part of a tile takes an allocation, which the pool's threads must not make.
  const std::size_t head = round_up(offset, tile) - offset;
  const std::size_t tiles = (bytes.size() - head) / tile;
  read_tiles(offset, bytes.first(head));
  pool->for_ranges(static_cast<std::int64_t>(tiles), [&](std::size_t begin, std::size_t end) {
    read_tiles(offset + head + begin * tile, bytes.subspan(head + begin * tile, (end - begin) * tile));
  });
  read_tiles(offset + head + tiles * tile, bytes.subspan(head + tiles * tile));
}

CacheLayout::CacheLayout(Arrangement arrangement, const TensorType& type, int lanes)
    : segment_(arrangement == Arrangement::kKeys ? SegmentLayout::Kind::kKeys : SegmentLayout::Kind::kValues,
               type.dtype, type.shape[2], lanes),
      segments_(ceil_div(type.shape[0], kernels::kSegmentSlots)),
      groups_(type.shape[1]) {}

Arrangement choose_arrangement(const StorageRequest& request) {
  const TensorType& type = request.type;
  if (request.role == Op::kInput || type.dtype == DType::kI32) return Arrangement::kCanonical;
  if (type.shape.rank() == 2 && used_for(request, {Op::kMatMul, 1}, {{Op::kGatherRows, 0}}))
    return Arrangement::kPanels;
  constexpr std::int64_t kMostLanes = 16;  // Each expert must start a panel.
  if (type.shape.rank() == 3 && type.shape[1] % kMostLanes == 0 &&
      (used_for(request, {Op::kExpertMatMul, 1}) || used_for(request, {Op::kHeadMatMul, 1})))
    return Arrangement::kPanels;
  if (type.shape.rank() == 3 && (type.dtype == DType::kF16 || type.dtype == DType::kQ8_0)) {
    for (const Op attention : {Op::kAttention, Op::kPagedAttention, Op::kMaskedAttention}) {
      // MLA takes its values as a slice of the keys.
      if (used_for(request, {attention, 1}, {{Op::kScatterRows, 0}, {Op::kSlice, 0}}))
        return Arrangement::kKeys;
      if (used_for(request, {attention, 2}, {{Op::kScatterRows, 0}})) return Arrangement::kValues;
    }
  }
  return Arrangement::kCanonical;
}

std::size_t storage_bytes(const StorageRequest& request, int lanes) {
  const TensorType& type = request.type;
  const Arrangement arrangement = choose_arrangement(request);
  if (arrangement == Arrangement::kCanonical) return type.bytes();
  if (arrangement != Arrangement::kPanels) return CacheLayout(arrangement, type, lanes).bytes();
  std::int64_t rows = type.shape.row_count();
  if (const std::int64_t height = type.shape[type.shape.rank() - 2]; request.on_demand)
    rows = std::min(rows / height, request.on_demand->kept_matrices) * height;
  return static_cast<std::size_t>(ceil_div(rows, lanes)) *
         PanelLayout(type.dtype, type.shape.row_size(), lanes).panel_bytes();
}

Result<std::unique_ptr<backend::HostStorage>> make_storage(const StorageRequest& request, int lanes,
                                                           ThreadPool& pool, int delay) {
  const Arrangement arrangement = choose_arrangement(request);
  if (request.on_demand && arrangement != Arrangement::kPanels) {
    StorageRequest whole = request;
    whole.on_demand.reset();
    KEEL_ASSIGN(whole.contents, request.reread(0, request.type.shape.row_count()));
    return make_storage(whole, lanes, pool, delay);
  }
  if (arrangement == Arrangement::kCanonical) return make_canonical(request);
  KEEL_ASSIGN(HostBuffer buffer, HostBuffer::allocate(storage_bytes(request, lanes)));
  std::unique_ptr<ArrangedStorage> storage;
  if (arrangement == Arrangement::kPanels) {
    storage = std::make_unique<PanelStorage>(std::move(buffer), request.type, lanes);
    storage->pool = &pool;
    KEEL_TRY(storage->balance().sample(request));
    if (request.on_demand)
      storage->cache = std::make_unique<PanelCache>(request, lanes, storage->data(), delay);
  } else {
    storage = std::make_unique<CacheStorage>(std::move(buffer), arrangement, request.type, lanes);
  }
  fill(*storage, request.contents, pool);
  return storage;
}

}  // namespace keel::cpu
