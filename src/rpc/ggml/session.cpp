#include "rpc/ggml/session.h"

#include <algorithm>

#include "base/errors.h"
#include "keel/base/cause.h"
#include "keel/base/log.h"
#include "os/host.h"

namespace keel::worker::ggml {
namespace {

constexpr std::size_t kCapabilities = 24;
constexpr std::uint8_t kHello = 14;
/// In a dialect without ids, the one graph that is stored goes by this one.
constexpr std::uint64_t kLastGraph = 1;

}  // namespace

struct Session::Command {
  std::size_t bytes;  ///< Of its payload, or of that payload's fixed start.
  Status (Session::*serve)();
  bool has_more = false;
};

Session::Command Session::command_of(std::uint8_t id, const Dialect& dialect) {
  // In the order of kCommandNames.
  const auto commands = std::to_array<Command>({
      {12, &Session::allocate_buffer},
      {4, &Session::alignment},
      {4, &Session::most_buffer_bytes},
      {8, &Session::buffer_base},
      {8, &Session::free_buffer},
      {9, &Session::clear_buffer},
      {kTensor + (dialect.negotiates_caching() ? 9 : 8), &Session::set_tensor, true},
      {kTensor + 16, &Session::set_tensor_by_hash},
      {kTensor + 16, &Session::get_tensor},
      {2 * kTensor, &Session::copy_tensor},
      {0, &Session::compute, true},
      {4, &Session::device_memory},
      {kTensor, &Session::initialise_tensor},
      {4 + (1 + Record::kSources) * kTensor, &Session::tensor_bytes},
      {kCapabilities, &Session::hello},
      {0, &Session::device_count},
      {dialect.has_graph_ids() ? 12U : 4U, &Session::recompute},
      {kTensor + 17, &Session::fill_tensor},
      {kTensor + 32, &Session::set_tensor_2d, true},
      {kTensor + 32, &Session::get_tensor_2d},
      {80, &Session::decline_collectives},
      {4 + kTensor, &Session::all_reduce},
      {4, &Session::free_collectives},
  });
  return commands.at(id);
}

Session::~Session() {
  for (const auto& [device, open_device] : open_devices_) service_.release(device, open_device.bytes);
}

Status Session::serve() {
  for (std::byte id{}; channel_.read({&id, 1}, true).ok(); ++requests_) {
    KEEL_TRY(serve_request(static_cast<std::uint8_t>(id)));
    programs_.drop_stale();
  }
  if (requests_ != 1) return {};
  return error(StatusCode::kUnsupported,
               "it left straight after the greeting, so its version probably differs from {}",
               service_.dialect().name())
      .with_cause(Cause::kOtherGgmlVersion);
}

Status Session::serve_request(std::uint8_t id) {
  const std::string_view name = service_.dialect().command_name(id);
  if (requests_ == 0 && id != kHello)
    return Status(kInvalid, "it does not speak ggml's protocol").with_cause(Cause::kNotGgmlClient);
  if (name.empty())
    return error(StatusCode::kUnsupported, "{} has no command {}", service_.dialect().name(), id);
  const Command command = command_of(id, service_.dialect());
  KEEL_TRY(channel_.read(std::as_writable_bytes(std::span(&unread_, 1)), false));
  if (id == kHello && unread_ == std::uint64_t{kCapabilities} << 56)
    return {StatusCode::kUnsupported, "it has the other byte order"};
  if (id == kHello && unread_ == 0) return {StatusCode::kUnsupported, "its protocol is older than 4.0.0"};
  if (unread_ < command.bytes || (unread_ > command.bytes && !command.has_more))
    return error(kInvalid, "{} takes {} bytes, not {}", name, command.bytes, unread_);
  request_.resize(command.bytes);
  unread_ -= command.bytes;
  KEEL_TRY(channel_.read(request_, false));
  return (this->*command.serve)().within(name);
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
  if (requests_ > 0) return {kInvalid, "it came twice"};
  const Dialect& own = service_.dialect();
  const bool invites_hashes = own.negotiates_caching() && service_.cache() != nullptr;
  // No capability is taken up, so the connection stays on TCP.
  return answer(own.major, own.minor, own.patch, static_cast<std::uint8_t>(invites_hashes),
                std::array<std::uint8_t, kCapabilities>{});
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

Status Session::compute() {
  if (unread_ > Description::kMostPayloadBytes)
    return error(StatusCode::kOutOfRange, "a graph has at most {} bytes, not {}",
                 Description::kMostPayloadBytes, unread_);
  KEEL_TRY(memory_.check_host_room(unread_));
  const auto payload = std::make_shared<std::vector<std::byte>>(unread_);
  KEEL_TRY(channel_.read(*payload, false));
  KEEL_ASSIGN(Description description, Description::parse(payload, service_.dialect(), memory_));
  KEEL_ASSIGN(OpenDevice* const own, open_device(description.device()));
  const std::uint64_t id = service_.dialect().has_graph_ids() ? description.id() : kLastGraph;
  const std::shared_ptr<Programs::Graph> graph = programs_.find_or_add(std::move(description));
  if (id != 0) KEEL_TRY(own->graphs.add(id, graph, service_.quota()));
  return programs_.run(*graph, own->devices);
}

Status Session::recompute() {
  KEEL_ASSIGN(OpenDevice* const own, open_device(field<std::uint32_t>(0)));
  const std::uint64_t id = service_.dialect().has_graph_ids() ? field<std::uint64_t>(4) : kLastGraph;
  KEEL_ASSIGN(const auto graph, own->graphs.find(id, service_.dialect(), memory_, programs_));
  return programs_.run(*graph, own->devices);
}

// Joining would mean listening on a second port, or connecting to a host that the client names. After a 0,
// the client adds up the partial sums itself.
Status Session::decline_collectives() { return answer(std::uint8_t{0}); }

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): the table of commands takes members.
Status Session::all_reduce() { return {kInvalid, "this server has declined to join others"}; }

Status Session::free_collectives() { return answer(); }

}  // namespace keel::worker::ggml
