#include "rpc/ggml/session.h"

#include <algorithm>
#include <cstring>

#include "base/byte_order.h"
#include "base/checked.h"
#include "keel/base/cause.h"
#include "keel/base/log.h"
#include "os/host.h"

namespace keel::worker::ggml {
namespace {

constexpr std::size_t kTensor = Record::kBytes;
constexpr std::size_t kCapabilities = 24;
constexpr std::uint8_t kHello = 14;
/// A client offers the hash of any larger write.
constexpr std::size_t kMostUnhashedBytes = std::size_t{10} << 20;

}  // namespace

struct Session::Command {
  std::string_view name;
  std::size_t bytes;  ///< Of its payload, or of that payload's fixed start.
  Status (Session::*serve)();
  bool has_more = false;
};

const Session::Command* Session::find_command(std::uint8_t id, const Dialect& dialect) {
  static constexpr auto kCommands = std::to_array<Command>({
      {"ALLOC_BUFFER", 12, &Session::allocate_buffer},
      {"GET_ALIGNMENT", 4, &Session::alignment},
      {"GET_MAX_SIZE", 4, &Session::most_buffer_bytes},
      {"BUFFER_GET_BASE", 8, &Session::buffer_base},
      {"FREE_BUFFER", 8, &Session::free_buffer},
      {"BUFFER_CLEAR", 9, &Session::clear_buffer},
      {"SET_TENSOR", kTensor + 8, &Session::set_tensor, true},
      {"SET_TENSOR_HASH", kTensor + 16, &Session::set_tensor_by_hash},
      {"GET_TENSOR", kTensor + 16, &Session::get_tensor},
      {"COPY_TENSOR", 2 * kTensor, &Session::copy_tensor},
      {"GRAPH_COMPUTE", 0, &Session::compute, true},
      {"GET_DEVICE_MEMORY", 4, &Session::device_memory},
      {"INIT_TENSOR", kTensor, &Session::initialise_tensor},
      {"GET_ALLOC_SIZE", 4 + (1 + Record::kSources) * kTensor, &Session::tensor_bytes},
      {"HELLO", kCapabilities, &Session::hello},
      {"DEVICE_COUNT", 0, &Session::device_count},
      {"GRAPH_RECOMPUTE", 4, &Session::recompute},
      {"MEMSET_TENSOR", kTensor + 17, &Session::fill_tensor},
  });
  return id < kCommands.size() - (dialect.major < 5 ? 1 : 0) ? &kCommands[id] : nullptr;
}

Session::~Session() {
  for (const auto& [device, open_device] : open_devices_) service_.release(device, open_device.bytes);
}

Status Session::serve() {
  for (std::byte id{}; channel_.read({&id, 1}, true).ok();) {
    KEEL_TRY(serve_request(static_cast<std::uint8_t>(id)));
    programs_.drop_stale();
  }
  return {};
}

Status Session::serve_request(std::uint8_t id) {
  const Command* command = find_command(id, service_.dialect());
  if (!has_greeted_ && id != kHello)
    return Status(kInvalid, "it does not speak ggml's protocol").with_cause(Cause::kNotGgmlClient);
  if (command == nullptr)
    return error(StatusCode::kUnsupported, "{} has no command {}", service_.dialect().name(), id);
  KEEL_TRY(channel_.read(std::as_writable_bytes(std::span(&unread_, 1)), false));
  if (id == kHello && unread_ == std::uint64_t{kCapabilities} << 56)
    return {StatusCode::kUnsupported, "it has the other byte order"};
  if (id == kHello && unread_ == 0) return {StatusCode::kUnsupported, "its protocol is older than 4.0.0"};
  if (unread_ < command->bytes || (unread_ > command->bytes && !command->has_more))
    return error(kInvalid, "{} takes {} bytes, not {}", command->name, command->bytes, unread_);
  request_.resize(command->bytes);
  unread_ -= command->bytes;
  KEEL_TRY(channel_.read(request_, false));
  return (this->*command->serve)().within(command->name);
}

template <class T>
T Session::field(std::size_t offset) const {
  return load<T>(&request_[offset]);
}

template <class... T>
Status Session::answer(T... fields) {
  constexpr std::uint64_t kSize = (sizeof(T) + ... + 0);
  std::array<std::byte, sizeof kSize + kSize> bytes{};
  std::byte* next = bytes.data();
  const auto put = [&](const auto& value) {
    next = std::copy_n(reinterpret_cast<const std::byte*>(&value), sizeof value, next);
  };
  put(std::uint64_t{kSize});
  (put(fields), ...);
  return channel_.write(bytes);
}

Result<Session::OpenDevice*> Session::open_device(std::uint32_t device) {
  if (const auto found = open_devices_.find(device); found != open_devices_.end()) return &found->second;
  OpenDevice fresh;
  KEEL_ASSIGN(fresh.references.emplace_back(), service_.devices().share(device));
  if (fresh.references.front()->info().name != "cpu") {
    KEEL_ASSIGN(fresh.references.emplace_back(), service_.cpu());
  }
  for (const auto& share : fresh.references) fresh.devices.push_back(*share);
  return &open_devices_.emplace(device, std::move(fresh)).first->second;
}

Status Session::hello() {
  if (std::exchange(has_greeted_, true)) return {kInvalid, "it came twice"};
  const Dialect& own = service_.dialect();
  // No capability is taken up, so the connection stays on TCP.
  return answer(own.major, own.minor, own.patch, std::uint8_t{0}, std::array<std::uint8_t, kCapabilities>{});
}

Status Session::device_count() { return answer(static_cast<std::uint32_t>(service_.devices().size())); }

Status Session::alignment() {
  KEEL_TRY(open_device(field<std::uint32_t>(0)).status());
  return answer(std::uint64_t{64});
}

Status Session::most_buffer_bytes() {
  KEEL_TRY(open_device(field<std::uint32_t>(0)).status());
  return answer(Memory::base_of(1) - 1);
}

Status Session::device_memory() {
  const auto position = field<std::uint32_t>(0);
  KEEL_ASSIGN(const OpenDevice* own, open_device(position));
  const Device& device = own->devices.front();
  return answer(std::min(service_.unpromised(position, device), service_.quota() - own->bytes),
                std::min({device.info().memory_total, device.info().memory_limit, service_.quota()}));
}

Result<std::uint64_t> Session::allocate(std::uint32_t device, std::uint64_t size) {
  OpenDevice& own = open_devices_.at(device);
  // Every buffer starts on the host.
  if (size > service_.quota() - own.bytes || size > host_memory().available ||
      !service_.promise(device, own.devices.front(), size))
    return Status(StatusCode::kOutOfMemory, "out of memory on the device or the host, or beyond the quota")
        .with_cause(Cause::kQuotaExceeded);
  own.bytes += size;
  const Result<std::uint64_t> handle = memory_.allocate(size);
  if (handle.ok()) return device_of_buffer_.emplace(*handle, device).first->first;
  own.bytes -= size;
  service_.release(device, size);
  return handle.status();
}

Status Session::allocate_buffer() {
  const auto size = field<std::uint64_t>(4);
  KEEL_TRY(open_device(field<std::uint32_t>(0)).status());
  const Result<std::uint64_t> handle = allocate(field<std::uint32_t>(0), size);
  if (handle.ok()) return answer(*handle, size);
  log_failure(LogLevel::kWarning, handle.status().within("refused a buffer of " + format_bytes(size)));
  return answer(std::uint64_t{0}, std::uint64_t{0});
}

Status Session::buffer_base() {
  KEEL_ASSIGN(const Range buffer, memory_.range_of(field<std::uint64_t>(0)));
  return answer(buffer.begin);
}

Status Session::free_buffer() {
  const auto handle = field<std::uint64_t>(0);
  KEEL_ASSIGN(const Range buffer, memory_.range_of(handle));
  for (auto& [device, own] : open_devices_) {
    if (own.last_graph && own.last_graph->uses_buffer(handle)) own.last_graph.reset();
  }
  programs_.drop_all();
  memory_.free(handle);
  const std::uint32_t device = device_of_buffer_.extract(handle).mapped();
  open_devices_.at(device).bytes -= buffer.size();
  service_.release(device, buffer.size());
  return answer();
}

Status Session::clear_buffer() {
  KEEL_ASSIGN(const Range buffer, memory_.range_of(field<std::uint64_t>(0)));
  KEEL_TRY(memory_.fill(buffer, request_[8]));
  return answer();
}

Status Session::tensor_bytes() {
  KEEL_TRY(open_device(field<std::uint32_t>(0)).status());
  const Record record = Record::parse(&request_[4]);
  KEEL_TRY(record.layout.validate().within(fmt::format("tensor '{}'", printable(record.name))));
  return answer(record.layout.range().size());
}

Status Session::initialise_tensor() {
  KEEL_TRY(memory_.check(Record::parse(request_.data())));
  return answer();
}

Result<Range> Session::part_of_tensor(std::uint64_t size) const {
  const Record record = Record::parse(request_.data());
  KEEL_TRY(memory_.check(record));
  const Range whole = record.layout.range();
  const auto offset = field<std::uint64_t>(kTensor);
  if (range_fits(offset, size, whole.size())) return Range{whole.begin + offset, whole.begin + offset + size};
  return error(StatusCode::kOutOfRange, "{} bytes at offset {} are outside the {} of '{}'", size, offset,
               whole.size(), printable(record.name));
}

Status Session::set_tensor() {
  KEEL_ASSIGN(const Range range, part_of_tensor(unread_));
  KEEL_ASSIGN(const std::span<std::byte> place, memory_.overwrite(range));
  programs_.drop_stale();
  KEEL_TRY(channel_.read(place, false));
  if (service_.cache() != nullptr && place.size() > kMostUnhashedBytes) service_.cache()->add(place);
  return {};
}

Status Session::set_tensor_by_hash() {
  KEEL_ASSIGN(const Range start, part_of_tensor(0));
  const std::uint64_t room = Record::parse(request_.data()).layout.range().end - start.begin;
  const std::optional<std::string> bytes =
      service_.cache() != nullptr ? service_.cache()->find(field<std::uint64_t>(kTensor + 8), room)
                                  : std::nullopt;
  if (!bytes) return answer(std::uint8_t{0});
  KEEL_ASSIGN(const std::span<std::byte> place,
              memory_.overwrite({start.begin, start.begin + bytes->size()}));
  std::ranges::copy(std::as_bytes(std::span(*bytes)), place.begin());
  return answer(std::uint8_t{1});
}

Status Session::fill_tensor() {
  KEEL_ASSIGN(const Range range, part_of_tensor(field<std::uint64_t>(kTensor + 8)));
  KEEL_TRY(memory_.fill(range, request_[kTensor + 16]));
  return answer();
}

Status Session::get_tensor() {
  constexpr std::uint64_t kPieceBytes = std::uint64_t{1} << 20;
  KEEL_ASSIGN(const Range range, part_of_tensor(field<std::uint64_t>(kTensor + 8)));
  std::vector<std::byte> piece(sizeof(std::uint64_t));  // The first goes with the length, in one packet.
  store(piece.data(), range.size());
  std::uint64_t at = range.begin;
  do {
    const std::size_t size = std::min(kPieceBytes, range.end - at);
    piece.resize(piece.size() + size);
    KEEL_TRY(memory_.read(at, std::span(piece).last(size)));
    KEEL_TRY(channel_.write(piece));
    piece.clear();
    at += size;
  } while (at < range.end);
  return {};
}

Status Session::copy_tensor() {
  const Record source = Record::parse(request_.data());
  const Record destination = Record::parse(&request_[kTensor]);
  KEEL_TRY(memory_.check(source));
  KEEL_TRY(memory_.check(destination));
  const Range from = source.layout.range();
  const Range to = destination.layout.range();
  Layout moved = source.layout;
  moved.address = to.begin;
  // After a 0, the client copies by itself.
  if (moved != destination.layout || (from.begin < to.end && to.begin < from.end))
    return answer(std::uint8_t{0});
  KEEL_ASSIGN(const std::span<std::byte> place, memory_.overwrite(to));
  KEEL_TRY(memory_.read(from.begin, place));
  return answer(std::uint8_t{1});
}

Status Session::compute() {
  if (unread_ > Description::kMostPayloadBytes)
    return error(StatusCode::kOutOfRange, "a graph has at most {} bytes, not {}",
                 Description::kMostPayloadBytes, unread_);
  request_.resize(unread_);
  KEEL_TRY(channel_.read(request_, false));
  KEEL_ASSIGN(Description graph, Description::parse(request_, service_.dialect(), memory_));
  KEEL_ASSIGN(OpenDevice* const own, open_device(graph.device()));
  own->last_graph = std::move(graph);
  return programs_.run(*own->last_graph, own->devices);
}

Status Session::recompute() {
  KEEL_ASSIGN(const OpenDevice* own, open_device(field<std::uint32_t>(0)));
  if (!own->last_graph) return {kInvalid, "the device has no graph, or one of its buffers has been freed"};
  return programs_.run(*own->last_graph, own->devices);
}

}  // namespace keel::worker::ggml
