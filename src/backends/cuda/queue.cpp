#include "backends/cuda/queue.h"

#include <algorithm>

#include "kernels/gpu/panels.h"

namespace keel::cuda {
namespace {

using backend::Region;

template <class Move>
Status in_pieces(std::size_t size, Move move) {
  for (std::size_t done = 0; done < size; done += Stream::kPieceBytes)
    KEEL_TRY(move(done, std::min(Stream::kPieceBytes, size - done)));
  return {};
}

Region advanced(Region region, std::size_t offset) { return {region.storage, region.offset + offset}; }

}  // namespace

Result<std::unique_ptr<Queue>> Queue::create(Toolkit& toolkit) {
  KEEL_ASSIGN(Stream stream, Stream::create(*toolkit.context));
  return std::make_unique<Queue>(toolkit, std::move(stream));
}

Result<CUdeviceptr> Queue::canonical_address(Region piece) {
  if (!storage_of(piece).panels) return address_of(piece);
  if (!staging_) {
    KEEL_ASSIGN(staging_, allocate_memory(*toolkit_.context, Stream::kPieceBytes));
  }
  return staging_.get();
}

Status Queue::rearrange(Region piece, CUdeviceptr canonical, std::size_t size, bool into_panels) {
  const Storage& storage = storage_of(piece);
  if (!storage.panels) return {};
  const gpu::Launch launch =
      gpu::rearrange({.view = {.in_panels = into_panels}}, {.view = {.in_panels = !into_panels}},
                     *storage.panels, piece.offset, size, storage.panels->row_bytes());
  Parameters parameters{launch.arguments({}, 0)};
  parameters.buffers[into_panels ? kResult : kA] = storage.memory.get();
  parameters.buffers[into_panels ? kA : kResult] = canonical;
  stream_.extend();
  return toolkit_.kernels.launch(stream_.handle(), storage.rearrange, launch.groups(parameters.args),
                                 parameters);
}

Status Queue::write(Region destination, std::span<const std::byte> bytes) {
  return stream_.submit([&] {
    return in_pieces(bytes.size(), [&](std::size_t offset, std::size_t size) -> Status {
      const Region piece = advanced(destination, offset);
      KEEL_ASSIGN(const CUdeviceptr canonical, canonical_address(piece));
      KEEL_TRY(stream_.send(canonical, bytes.subspan(offset, size)));
      return rearrange(piece, canonical, size, true);
    });
  });
}

Status Queue::read(Region source, std::span<std::byte> bytes) {
  return stream_.submit([&] {
    return in_pieces(bytes.size(), [&](std::size_t offset, std::size_t size) -> Status {
      const Region piece = advanced(source, offset);
      KEEL_ASSIGN(const CUdeviceptr canonical, canonical_address(piece));
      KEEL_TRY(rearrange(piece, canonical, size, false));
      return stream_.fetch(canonical, bytes.subspan(offset, size));
    });
  });
}

Status Queue::copy(Region source, Region destination, std::size_t size) {
  const bool from_panels = storage_of(source).panels.has_value();
  return stream_.submit([&] {
    if (!from_panels && !storage_of(destination).panels) {
      return toolkit_.context->check(
          api().cuMemcpyDtoDAsync(address_of(destination), address_of(source), size, stream_.handle()),
          "copy on the card");
    }
    return in_pieces(size, [&](std::size_t offset, std::size_t piece) -> Status {
      KEEL_ASSIGN(const CUdeviceptr canonical,
                  canonical_address(advanced(from_panels ? destination : source, offset)));
      KEEL_TRY(rearrange(advanced(source, offset), canonical, piece, false));
      return rearrange(advanced(destination, offset), canonical, piece, true);
    });
  });
}

Status Queue::clear(const Storage& storage, std::size_t size) {
  return stream_.submit([&] {
    return toolkit_.context->check(api().cuMemsetD8Async(storage.memory.get(), 0, size, stream_.handle()),
                                   "clear memory");
  });
}

Status Queue::run(backend::Program& program, Region workspace, std::span<const std::int64_t> live) {
  auto& own = static_cast<Program&>(program);
  const CUdeviceptr scratch = workspace.storage != nullptr ? address_of(workspace) : 0;
  return stream_.submit([&] {
    KEEL_TRY(own.enqueue(stream_.handle(), scratch, live));
    const CUdeviceptr fault = own.fault_address(scratch);
    return fault != 0 ? stream_.fetch_fault(fault) : Status();
  });
}

}  // namespace keel::cuda
