#include "rpc/ggml/memory.h"

#include <algorithm>
#include <cstring>

#include "base/errors.h"
#include "os/host.h"
#include "os/pages.h"

namespace keel::worker::ggml {

Result<std::uint64_t> Memory::allocate(std::uint64_t size) {
  constexpr std::size_t kMostBuffers = 4096;
  if (size >= base_of(1) || buffers_.size() == kMostBuffers || base_of(last_handle_ + 16) >> 63 != 0)
    return error(StatusCode::kOutOfRange, "a client has at most {} buffers, each below 1 TiB", kMostBuffers);
  KEEL_ASSIGN(HostBuffer buffer, HostBuffer::allocate(size));
  buffers_.emplace(++last_handle_, std::move(buffer));
  return last_handle_;
}

Result<Range> Memory::range_of(std::uint64_t handle) const {
  const auto found = buffers_.find(handle);
  if (found == buffers_.end()) return error(StatusCode::kNotFound, "there is no buffer {}", handle);
  return Range{base_of(handle), base_of(handle) + found->second.size()};
}

void Memory::free(std::uint64_t handle) {
  for (auto next = first_from(base_of(handle));
       next != residents_.end() && next->first < base_of(handle + 1);) {
    next->second->copies.clear();
    next = residents_.erase(next);
  }
  buffers_.erase(handle);
}

Status Memory::check(const Record& record) const {
  const Status checked = [&]() -> Status {
    KEEL_TRY(record.layout.validate());
    KEEL_ASSIGN(const Range buffer, range_of(record.buffer));
    if (buffer.contains(record.layout.range())) return {};
    return error(StatusCode::kOutOfRange, "it lies outside its buffer of {} bytes", buffer.size());
  }();
  return checked.ok() ? checked : checked.within(fmt::format("tensor '{}'", printable(record.name)));
}

HostBuffer Memory::on_host(Range range) const {
  return buffers_.at(range.begin >> kAddressBits).slice(range.begin % base_of(1), range.size());
}

Memory::Residents::iterator Memory::first_from(std::uint64_t address) {
  const auto after = residents_.upper_bound(address);
  return after != residents_.begin() && std::prev(after)->second->range.end > address ? std::prev(after)
                                                                                      : after;
}

const Resident* Memory::state_around(Range range) {
  const auto next = first_from(range.begin);
  if (next == residents_.end() || next->second->role != Op::kState || range.size() == 0) return nullptr;
  return next->second->range.contains(range) ? next->second.get() : nullptr;
}

std::optional<TensorType> Memory::state_type(Range range) const {
  const auto found = residents_.find(range.begin);
  if (found == residents_.end() || found->second->role != Op::kState || found->second->range != range)
    return std::nullopt;
  return found->second->type;
}

bool Memory::keeps_changing(std::uint64_t address) const {
  const auto found = rewrites_.find(address);
  return found != rewrites_.end() && found->second > 1;
}

Result<Queue*> Memory::queue_of(const Device& device) {
  auto known = std::ranges::find(queues_, device, &std::pair<Device, Queue>::first);
  if (known == queues_.end()) {
    KEEL_ASSIGN(Queue queue, device.make_queue(QueueStart::kOnWait));
    known = queues_.emplace(known, device, std::move(queue));
  }
  return &known->second;
}

Status Memory::fetch(const Resident& resident, std::uint64_t address, const HostBuffer& destination) {
  KEEL_TRY(check_host_room(destination.size()));
  const auto& [device, tensor] = resident.copies.front();
  KEEL_ASSIGN(Queue* const queue, queue_of(device));
  return queue->read(tensor, address - resident.range.begin, destination).wait();
}

Status Memory::read(std::uint64_t address, std::span<std::byte> bytes) {
  const std::uint64_t end = address + bytes.size();
  for (std::uint64_t at = address; at < end;) {
    const auto next = first_from(at);
    const bool is_resident = next != residents_.end() && next->first <= at;
    const std::uint64_t border = is_resident                ? next->second->range.end
                                 : next != residents_.end() ? next->first
                                                            : end;
    HostBuffer piece = on_host({at, std::min(border, end)});
    if (is_resident) {
      KEEL_ASSIGN(piece, HostBuffer::allocate(piece.size()));
      KEEL_TRY(fetch(*next->second, at, piece));
    }
    std::memcpy(bytes.data() + (at - address), piece.data(), piece.size());
    at += piece.size();
  }
  return {};
}

Status Memory::read(const Layout& layout, std::byte* values) {
  if (layout.is_dense()) return read(layout.address, {values, layout.dense_bytes()});
  // One transfer, rather than one for each row.
  const Range range = layout.range();
  HostBuffer whole = on_host(range);
  if (const auto next = first_from(range.begin); next != residents_.end() && next->first < range.end) {
    KEEL_ASSIGN(whole, HostBuffer::allocate(range.size()));
    KEEL_TRY(read(range.begin, {whole.mutable_data(), whole.size()}));
  }
  return layout.for_each_run([&](std::uint64_t address, std::size_t size) {
    values = std::copy_n(whole.data() + (address - range.begin), size, values);
    return Status();
  });
}

Status Memory::check_host_room(std::uint64_t bytes) {
  constexpr std::uint64_t kBetweenChecks = std::uint64_t{32} << 20;  // Asking the system is slow.
  unchecked_bytes_ += std::min(bytes, kBetweenChecks);
  if (unchecked_bytes_ < kBetweenChecks) return {};
  const std::uint64_t available = host_memory().available;
  if (available < kBetweenChecks || bytes > available - kBetweenChecks)
    return error(StatusCode::kOutOfMemory, "out of memory on the host: {} more are needed, and {} are free",
                 format_bytes(bytes), format_bytes(available));
  unchecked_bytes_ = 0;
  return {};
}

Status Memory::demote(Range range, bool keeps_it) {
  constexpr std::size_t kMostRewrites = 1 << 16;
  if (range.size() == 0) return {};
  for (auto next = first_from(range.begin); next != residents_.end() && next->first < range.end;) {
    Resident& resident = *next->second;
    if (keeps_it || !range.contains(resident.range))
      KEEL_TRY(fetch(resident, resident.range.begin, on_host(resident.range)));
    if (!keeps_it && resident.role == Op::kWeight) {
      if (rewrites_.size() == kMostRewrites) rewrites_.clear();
      int& count = rewrites_[resident.range.begin];
      count = std::min(count + 1, 2);
    }
    resident.copies.clear();
    ++demotions_;
    next = residents_.erase(next);
  }
  return {};
}

Status Memory::write(Range range, const std::function<Status(std::span<std::byte>)>& produce) {
  const Resident* state = state_around(range);
  if (state == nullptr) KEEL_TRY(demote(range, false));
  KEEL_TRY(check_host_room(range.size()));
  if (state == nullptr) return produce({on_host(range).mutable_data(), range.size()});
  KEEL_ASSIGN(const HostBuffer bytes, HostBuffer::allocate(range.size()));
  KEEL_TRY(produce({bytes.mutable_data(), bytes.size()}));
  const auto& [device, tensor] = state->copies.front();
  KEEL_ASSIGN(Queue* const queue, queue_of(device));
  return queue->write(tensor, range.begin - state->range.begin, bytes).wait();
}

Status Memory::write(std::uint64_t address, std::span<const std::byte> bytes) {
  return write({address, address + bytes.size()}, [&](std::span<std::byte> place) {
    std::ranges::copy(bytes, place.begin());
    return Status();
  });
}

Status Memory::write(const Layout& layout, const std::byte* values) {
  return layout.for_each_run([&](std::uint64_t address, std::size_t size) {
    return write(address, {std::exchange(values, values + size), size});
  });
}

Status Memory::fill(Range range, std::byte value) {
  if (value == std::byte{0} && state_around(range) == nullptr) {
    KEEL_TRY(demote(range, false));
    zero_pages({on_host(range).mutable_data(), range.size()});
    return {};
  }
  return write(range, [=](std::span<std::byte> bytes) {
    std::ranges::fill(bytes, value);
    return Status();
  });
}

Result<std::pair<std::shared_ptr<const Resident>, Tensor>> Memory::promote(std::uint64_t address,
                                                                           const Device& device,
                                                                           StorageRequest request) {
  const Range range{address, address + request.type.bytes()};
  const auto found = residents_.find(address);
  std::shared_ptr<Resident> resident = found != residents_.end() ? found->second : nullptr;
  const bool is_same = resident && resident->type == request.type && resident->role == request.role;
  for (std::size_t i = 0; is_same && i < resident->copies.size(); ++i) {
    if (resident->copies[i].first == device)
      return std::pair(std::shared_ptr<const Resident>(resident), resident->copies[i].second);
  }
  request.contents = on_host(range);
  if (is_same && request.role == Op::kWeight) {
    KEEL_TRY(fetch(*resident, address, request.contents));
  } else {
    KEEL_TRY(demote(range, true));
    resident = std::make_shared<Resident>(Resident{range, request.type, request.role});
  }
  KEEL_ASSIGN(const Tensor tensor, device.allocate(request));
  resident->copies.emplace_back(device, tensor);
  residents_[address] = resident;
  zero_pages({request.contents.mutable_data(), range.size()});
  return std::pair(std::shared_ptr<const Resident>(resident), tensor);
}

}  // namespace keel::worker::ggml
