#pragma once

#include <map>
#include <string>
#include <vector>

#include "conformance/scenario.h"
#include "keel/conformance/check.h"

namespace keel::conformance {

/// The device under test, and the others that cases use with it.
class Rig {
 public:
  static constexpr std::string_view kItself = "itself";
  static constexpr std::string_view kTwin = "twin";  ///< The same device, opened again.

  static Result<Rig> create(const DeviceOpener& open);

  const Device& device() const { return device_; }
  /// By one of the names above, or by its spec. Opened once.
  Result<Device> peer(std::string_view name);

  /// Fails if the device declines an op of the graph. Only this makes a case unsupported.
  Status require(const Graph& graph);
  /// Requires the graph, and runs it on `reference`.
  Result<std::vector<Outcome>> expected(const Scenario& scenario);

  /// Fails with kUnsupported if and only if `require` refused.
  Status judge(const std::function<Status(Rig&)>& body);

 private:
  Rig(DeviceOpener open, Device device) : open_(std::move(open)), device_(std::move(device)) {}

  DeviceOpener open_;
  Device device_;
  std::map<std::string, Device, std::less<>> peers_;
  bool declined_ = false;
};

struct Case {
  std::string name;
  std::function<Status(Rig&)> run;
};
using Cases = std::vector<Case>;

// The contract's cases.
void add_queue_cases(Cases& cases);
void add_failure_cases(Cases& cases);
void add_peer_cases(Cases& cases, const std::string& peer);
void add_storage_cases(Cases& cases);
void add_memory_cases(Cases& cases, bool isolated);

/// Fails, with `otherwise` as the message, unless the condition holds.
Status expect(bool condition, std::string_view otherwise);
/// Each of these begins its message with `what`.
Status expect_code(const Status& outcome, StatusCode code, std::string_view what);
Status expect_bytes(std::span<const std::byte> actual, std::span<const std::byte> expected,
                    std::string_view what);
Status expect_contents(const Device& device, const Tensor& tensor, std::span<const std::byte> expected,
                       std::string_view what);

Result<Tensor> upload(const Device& device, StorageRequest request, std::span<const std::byte> bytes);

}  // namespace keel::conformance
