#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "backends/zdnn/sticks.h"
#include "backends/zdnn/tile_shape.h"
#include "keel/device/host_storage.h"

namespace keel::zdnn {

/// A matmul's weight of any type, as tiles for the accelerator. They are transposed here, since a z16 cannot
/// do it. DLFLOAT16 is lossy, so the canonical bytes stay within reach: in their mapping, through
/// `StorageRequest::reread`, or else as a copy.
class Weight final : public backend::HostStorage {
 public:
  struct Band {
    bool stale = true;          ///< Written since it was transformed.
    bool in_range = false;      ///< If not, its tiles hold nothing of use.
    float peak = 0;             ///< The least of its tiles'.
    std::size_t unwritten = 0;  ///< Bytes of its first contents that are still to come.
    bool needs_host = false;    ///< For the product under way. A device runs one at a time.
  };

  static bool suits(const StorageRequest& request);
  static std::size_t bytes(const Limits& limits, const StorageRequest& request);
  /// Transforms the contents. Without any, that waits for the writes that bring them.
  static Result<std::unique_ptr<Weight>> create(const Api& api, const StorageRequest& request);

  Weight(const TensorType& type, TileShape tile) : HostStorage({}), type_(type), tile_(tile) {}

  const TensorType& type() const { return type_; }
  const TileShape& tile_shape() const { return tile_; }
  std::int64_t rows_in(std::int64_t band) const;
  Band& band(std::int64_t index) { return bands_[index]; }
  const Sticks& tile(std::int64_t band, std::int64_t first_column) const {
    return tiles_[tile_index(band, first_column)];
  }

  /// Transforms those of bands [begin, end) that are stale.
  Status refresh(std::int64_t begin, std::int64_t end);
  /// Reads only the rows that the range touches.
  Result<HostBuffer> canonical(std::size_t offset, std::size_t size) const;
  /// Makes the bands of this range stale, and gives its canonical bytes to be changed.
  Result<std::byte*> open_for_writing(std::size_t offset, std::size_t size);

  Status write(std::size_t offset, std::span<const std::byte> bytes) override;
  Status read(std::size_t offset, std::span<std::byte> bytes) const override;

 private:
  std::size_t band_bytes() const { return type_.row_bytes() * tile_.width; }
  std::size_t tile_index(std::int64_t band, std::int64_t first_column) const;
  Status transform(std::int64_t band, const HostBuffer& whole);

  TensorType type_;
  TileShape tile_;
  std::vector<Band> bands_;
  std::deque<Sticks> tiles_;
  HostBuffer kept_;  ///< Empty while `reread_` stands in for it.
  decltype(StorageRequest::reread) reread_;
};

}  // namespace keel::zdnn
