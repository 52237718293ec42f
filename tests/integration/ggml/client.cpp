#include "client.h"

#include <algorithm>
#include <bit>

#include "base/strings.h"
#include "keel/backends/devices.h"

namespace keel::test::ggml {
namespace {

/// Appends the records of a tensor and of all that it refers to, and returns its id.
std::uint64_t add_records(const Tensor& tensor, std::string& records) {
  std::vector<std::uint64_t> sources;
  sources.reserve(tensor.sources.size());
  for (const Tensor& source : tensor.sources) sources.push_back(add_records(source, records));
  const std::uint64_t viewed = tensor.viewed.empty() ? 0 : add_records(tensor.viewed.front(), records);
  const std::uint64_t id = 1 + records.size() / 296;
  records += tensor.record(id, sources, viewed);
  return id;
}

}  // namespace

Tensor Tensor::as(std::uint32_t number, std::vector<Tensor> from, float parameter) const {
  return {buffer,          address, type, sizes, strides, number, {std::bit_cast<std::uint32_t>(parameter)},
          std::move(from), viewed};
}

Tensor Tensor::with(std::size_t parameter, std::uint32_t value) const {
  Tensor changed = *this;
  changed.parameters.at(parameter) = value;
  return changed;
}

Tensor Tensor::view(const Sizes& view_sizes, const Sizes& view_strides, std::uint64_t offset) const {
  return {buffer, address + offset, type, view_sizes, view_strides, kView, {}, {}, {*this}};
}

std::string Tensor::record(std::uint64_t id, const std::vector<std::uint64_t>& source_ids,
                           std::uint64_t viewed_id) const {
  constexpr std::uint32_t kIsComputed = 16;
  std::array<std::uint64_t, 10> all_sources{};
  std::copy(source_ids.begin(), source_ids.end(), all_sources.begin());
  std::array<char, 64> name{};
  name.fill('n');  // Not terminated.
  return packed(id, type, buffer, sizes, strides, op, parameters, kIsComputed, all_sources, viewed_id,
                std::uint64_t{0}, address, name, 0);
}

Tensor Buffer::at(std::uint64_t offset, const Sizes& sizes, std::uint32_t type) const {
  Sizes strides{type == 1 ? 2U : type == 27 ? 8U : 4U};
  for (std::size_t axis = 1; axis < 4; ++axis) strides.at(axis) = strides.at(axis - 1) * sizes.at(axis - 1);
  return {handle, base + offset, type, sizes, strides};
}

std::vector<float> floats_in(const std::string& bytes) {
  std::vector<float> values(bytes.size() / sizeof(float));
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = load<float>(&bytes[i * sizeof(float)]);
  return values;
}

std::string framed(char command, const std::string& payload) {
  return packed(command, std::uint64_t{payload.size()}) + payload;
}

std::string graph_payload(const std::vector<Tensor>& nodes, std::uint32_t device,
                          std::optional<std::uint64_t> id) {
  std::string records;
  std::string ids;
  for (const Tensor& node : nodes) ids += packed(add_records(node, records));
  return packed(device) + (id ? packed(*id) : "") + packed(static_cast<std::uint32_t>(nodes.size())) + ids +
         packed(static_cast<std::uint32_t>(records.size() / 296)) + records;
}

Client::Client(const Address& address, bool greets) : socket_(must(Socket::connect(address))) {
  if (greets) call(kHello, std::string(24, '\0'));
}

std::string Client::receive() const {
  std::uint64_t size = 0;
  must(socket_.read(std::as_writable_bytes(std::span(&size, 1))));
  std::string bytes(size, '\0');
  must(socket_.read(std::as_writable_bytes(std::span(bytes))));
  return bytes;
}

std::string Client::call(char command, const std::string& payload) const {
  send_raw(framed(command, payload));
  std::string response = is_answered(command, major_) ? receive() : "";
  if (command == kHello) major_ = static_cast<unsigned char>(response.at(0));
  return response;
}

bool Client::is_dropped() const {
  try {
    call(kDeviceCount);
    return false;
  } catch (const std::runtime_error&) {
    return true;
  }
}

Buffer Client::allocate(std::uint64_t size, std::uint32_t device) const {
  const auto handle = load<std::uint64_t>(call(kAllocate, packed(device, size)).data());
  return {handle, handle == 0 ? 0 : load<std::uint64_t>(call(kBase, packed(handle)).data())};
}

std::vector<float> Client::get(const Tensor& tensor) const {
  return floats_in(call(
      kGet, tensor.record() + packed(std::uint64_t{0}, std::uint64_t{tensor.strides[3]} * tensor.sizes[3])));
}

Worker::Worker(std::string_view devices, worker::Options options, std::string_view dialect) {
  for (const std::string_view spec : split(devices, ',')) {
    devices_.push_back(must(open_device(spec)));
    options.devices.emplace_back([device = devices_.back()] { return device; });
  }
  server_ =
      must(worker::ggml::create_worker({"127.0.0.1", 0}, options, must(worker::ggml::Dialect::named(dialect)),
                                       [] { return open_device("cpu:threads=1"); }));
  address_ = must(server_->listen());
  set_log_sink([this](LogLevel, std::string_view line) {
    const std::lock_guard lock(mutex_);
    log_.append(line).append("\n");
  });
}

Worker::~Worker() {
  server_.reset();
  set_log_sink({});
}

std::string Worker::log() const {
  const std::lock_guard lock(mutex_);
  return log_;
}

std::size_t Worker::programs_compiled() const {
  const std::string text = log();
  return std::ranges::count_if(split(text, '\n'),
                               [](std::string_view line) { return line.starts_with("compiled "); });
}

}  // namespace keel::test::ggml
