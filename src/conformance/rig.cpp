#include "conformance/rig.h"

#include <algorithm>

#include "base/errors.h"
#include "keel/backends/devices.h"

namespace keel::conformance {

Result<Rig> Rig::create(const DeviceOpener& open) {
  KEEL_ASSIGN(Device device, guarded(open));
  return Rig(open, std::move(device));
}

Result<Device> Rig::peer(std::string_view name) {
  if (name == kItself) return device_;
  if (const auto found = peers_.find(name); found != peers_.end()) return found->second;
  KEEL_ASSIGN(Device opened, name == kTwin ? open_() : open_device(name));
  peers_.emplace(name, opened);
  return opened;
}

Status Rig::require(const Graph& graph) {
  KEEL_ASSIGN(const Support support, device_.query(graph));
  Status complete = support.check_complete(graph);
  declined_ = complete.code() == StatusCode::kUnsupported;
  return complete;
}

Result<std::vector<Outcome>> Rig::expected(const Scenario& scenario) {
  KEEL_TRY(require(scenario.graph));
  KEEL_ASSIGN(const Device reference, peer("reference"));
  return run_scenario(scenario, reference);
}

Status Rig::judge(const std::function<Status(Rig&)>& body) {
  declined_ = false;
  Status outcome = guarded([&] { return body(*this); });
  if (outcome.code() != StatusCode::kUnsupported || declined_) return outcome;
  return error(StatusCode::kInternal, "it refused what it had claimed, or what every device must do: {}",
               outcome.message());
}

Status expect(bool condition, std::string_view otherwise) {
  return condition ? Status() : Status(StatusCode::kInternal, otherwise);
}

Status expect_code(const Status& outcome, StatusCode code, std::string_view what) {
  if (outcome.code() == code) return {};
  return error(StatusCode::kInternal, "{} should fail with '{}', but gave: {}", what, to_string(code),
               outcome.message());
}

Status expect_bytes(std::span<const std::byte> actual, std::span<const std::byte> expected,
                    std::string_view what) {
  if (std::equal(actual.begin(), actual.end(), expected.begin(), expected.end())) return {};
  const auto differing = std::mismatch(actual.begin(), actual.end(), expected.begin(), expected.end()).first;
  return error(StatusCode::kInternal, "{}: byte {} of {} is wrong", what, differing - actual.begin(),
               expected.size());
}

Status expect_contents(const Device& device, const Tensor& tensor, std::span<const std::byte> expected,
                       std::string_view what) {
  KEEL_ASSIGN(const Bytes actual, contents(device, tensor));
  return expect_bytes(actual, expected, what);
}

Result<Tensor> upload(const Device& device, StorageRequest request, std::span<const std::byte> bytes) {
  KEEL_ASSIGN(request.contents, HostBuffer::copy_of(bytes));
  return device.allocate(request);
}

}  // namespace keel::conformance
