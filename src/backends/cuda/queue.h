#pragma once

#include "backends/cuda/program.h"
#include "backends/cuda/stream.h"

namespace keel::cuda {

/// Bytes on their way into or out of panels pass through a staging buffer on the card.
class Queue final : public backend::Queue {
 public:
  /// The context must be current.
  static Result<std::unique_ptr<Queue>> create(Toolkit& toolkit);
  Queue(Toolkit& toolkit, Stream stream) : toolkit_(toolkit), stream_(std::move(stream)) {}

  Stream& stream() { return stream_; }

  Status write(backend::Region destination, std::span<const std::byte> bytes) override;
  Status read(backend::Region source, std::span<std::byte> bytes) override;
  Status copy(backend::Region source, backend::Region destination, std::size_t size) override;
  Status run(backend::Program& program, backend::Region workspace,
             std::span<const std::int64_t> live) override;
  /// A command like the others, which zeroes the start of a storage.
  Status clear(const Storage& storage, std::size_t size);

  bool oldest_finished() override { return stream_.oldest_finished(); }
  Status finish_oldest() override { return stream_.finish_oldest(); }

 private:
  /// Where a piece is in canonical bytes: in the storage itself, or else in the staging buffer.
  Result<CUdeviceptr> canonical_address(backend::Region piece);
  /// For a storage in panels: moves a piece into them from canonical bytes, or out of them.
  Status rearrange(backend::Region piece, CUdeviceptr canonical, std::size_t size, bool into_panels);

  Toolkit& toolkit_;
  Stream stream_;
  DeviceMemory staging_;
};

}  // namespace keel::cuda
