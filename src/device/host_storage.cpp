#include "keel/device/host_storage.h"

#include <algorithm>

#include "base/errors.h"
#include "os/host.h"

namespace keel::backend {

Result<std::unique_ptr<HostStorage>> HostStorage::create(const StorageRequest& request) {
  const HostBuffer& contents = request.contents;
  const bool aligned = reinterpret_cast<std::uintptr_t>(contents.data()) % alignof(float) == 0;
  const bool keeps = request.role == Op::kWeight && contents.size() > 0 && !contents.writable() && aligned;
  if (keeps || request.shares_contents) return std::make_unique<HostStorage>(contents);
  KEEL_ASSIGN(HostBuffer buffer, HostBuffer::allocate(request.type.bytes()));
  constexpr std::size_t kPiece = std::size_t{16} << 20;  // Bounds how much is resident twice.
  for (std::size_t offset = 0; offset < contents.size(); offset += kPiece) {
    const HostBuffer piece = contents.slice(offset, kPiece);
    std::copy_n(piece.data(), piece.size(), buffer.mutable_data() + offset);
    piece.evict();
  }
  return std::make_unique<HostStorage>(std::move(buffer));
}

Status HostStorage::make_writable() {
  if (buffer_.writable()) return {};
  KEEL_ASSIGN(HostBuffer copy, HostBuffer::copy_of(buffer_.bytes()));
  std::exchange(buffer_, std::move(copy)).evict();
  return {};
}

Status HostStorage::write(std::size_t offset, std::span<const std::byte> bytes) {
  KEEL_TRY(make_writable());
  std::copy(bytes.begin(), bytes.end(), data() + offset);
  return {};
}

Status HostStorage::read(std::size_t offset, std::span<std::byte> bytes) const {
  std::copy_n(data() + offset, bytes.size(), bytes.data());
  return {};
}

DeviceInfo HostDevice::describe(std::string name, std::string description) {
  const HostMemory memory = host_memory();
  return {std::move(name), std::move(description), "host", memory.total, memory.available, {}};
}

Status HostDevice::write(Region destination, std::span<const std::byte> bytes) {
  return host_storage(destination).write(destination.offset, bytes);
}

Status HostDevice::read(Region source, std::span<std::byte> bytes) {
  return host_storage(source).read(source.offset, bytes);
}

Status HostDevice::copy(Region source, Region destination, std::size_t size) {
  std::vector<std::byte> staging(std::min(size, std::size_t{1} << 20));
  for (std::size_t done = 0; done < size; done += staging.size()) {
    const std::span piece(staging.data(), std::min(staging.size(), size - done));
    KEEL_TRY(host_storage(source).read(source.offset + done, piece));
    KEEL_TRY(host_storage(destination).write(destination.offset + done, piece));
  }
  return {};
}

Status check_sole_device(const DeviceSpec& spec, std::span<const std::string_view> known_options) {
  KEEL_TRY(check_options(spec, known_options));
  if (spec.index == 0) return {};
  return error(StatusCode::kNotFound, "there is no device {}; the only index is 0", spec.index);
}

}  // namespace keel::backend
