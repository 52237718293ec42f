#include <algorithm>

#include "base/errors.h"
#include "conformance/product.h"
#include "os/memory_probes.h"

namespace keel::conformance {
namespace {

constexpr std::size_t kMiB = std::size_t{1} << 20;
constexpr int kCycles = 100;

/// Loads a weight, a state and plain storage of one size, runs the product if it is claimed, and unloads.
Status load_and_unload(const Device& device, const Scenario& scenario, bool runs,
                       const std::shared_ptr<MappedSource>& source) {
  const TensorType& type = scenario.graph[scenario.graph.parameters()[0]].type;
  KEEL_ASSIGN(const Tensor weight, load_mapped(device, type, source));
  KEEL_ASSIGN(const Tensor state, upload(device, {type, Op::kState}, source->bytes));
  KEEL_ASSIGN(const Tensor plain, upload(device, {type}, source->bytes));
  if (!runs) return {};
  KEEL_ASSIGN(const auto loaded, LoadedScenario::create(scenario, device, std::array{weight}));
  return loaded.run(scenario.live).status();
}

Status nothing_is_left(Rig& rig, const TensorType& type) {
  const Device& device = rig.device();
  KEEL_ASSIGN(const Scenario scenario, exact_product(type, 1));
  KEEL_ASSIGN(const Support support, device.query(scenario.graph));
  const bool runs = support.check_complete(scenario.graph).ok();
  const auto source = std::make_shared<MappedSource>(scenario.parameters[0]);
  std::uint64_t growth = 0;
  // A cache or an allocator's pool fills up once, and a leak goes on.
  for (int attempt = 0; attempt < 3; ++attempt) {
    KEEL_ASSIGN(const std::uint64_t before, resident_bytes());
    for (int cycle = 0; cycle < kCycles; ++cycle) KEEL_TRY(load_and_unload(device, scenario, runs, source));
    KEEL_TRY(expect(device.memory_used() == 0, "storage is still allocated"));
    KEEL_TRY(expect(source.use_count() == 1, "the device still holds the mapped source of a freed weight"));
    KEEL_ASSIGN(const std::uint64_t after, resident_bytes());
    growth = after - std::min(before, after);
    if (growth < kCycles * type.bytes() / 2) return {};
  }
  return error(StatusCode::kInternal, "memory leaks: the process grows by {} in every {} loads of {}",
               format_bytes(growth), kCycles, to_string(type));
}

Status still_works(const Device& device) {
  KEEL_TRY(expect(device.memory_used() == 0, "a failed allocation left memory in use"));
  const Bytes bytes(4096, std::byte{7});
  KEEL_ASSIGN(const Tensor tensor, upload(device, {{DType::kI32, {1024}}}, bytes));
  return expect_contents(device, tensor, bytes, "after a failed allocation");
}

StorageRequest large(Op role, std::uint64_t bytes) {
  constexpr std::int64_t kRow = 4096;
  const auto rows = static_cast<std::int64_t>(bytes / bytes_of(DType::kF16, kRow)) + 1;
  return {{DType::kF16, {rows, kRow}}, role, std::span(kAsMatrix).first(role == Op::kWeight ? 1 : 0)};
}

Status too_much_is_refused(Rig& rig, Op role) {
  const Device& device = rig.device();
  const Status outcome = device.allocate(large(role, 2 * device.info().memory_total)).status();
  KEEL_TRY(expect_code(outcome, StatusCode::kOutOfMemory, "an allocation of twice the device's memory"));
  return still_works(device);
}

/// The budget allows the request, so it reaches the backend, whose own allocator then fails if it draws on
/// the host's memory.
Status survives_starvation(Rig& rig, Op role) {
  const Device& device = rig.device();
  const std::uint64_t bytes = std::min<std::uint64_t>(512 * kMiB, device.memory_free() / 4);
  KEEL_TRY(still_works(device));  // What a device sets up on first use is not the subject.
  const Status outcome = with_little_memory(std::max<std::uint64_t>(bytes / 4, 32 * kMiB),
                                            [&] { return device.allocate(large(role, bytes)).status(); });
  if (!outcome.ok())
    KEEL_TRY(expect_code(outcome, StatusCode::kOutOfMemory, "an allocation that the system refuses"));
  return still_works(device);
}

}  // namespace

void add_memory_cases(Cases& cases, bool isolated) {
  for (const TensorType& type : {TensorType{DType::kF32, {128, 512}}, TensorType{DType::kQ8_0, {480, 512}}}) {
    cases.push_back({fmt::format("contract/memory/load-and-unload/{}", info(type.dtype).name),
                     [=](Rig& rig) { return nothing_is_left(rig, type); }});
  }
  for (const Op role : {Op::kInput, Op::kWeight, Op::kState}) {
    cases.push_back({fmt::format("contract/memory/too-much/{}", to_string(role)),
                     [=](Rig& rig) { return too_much_is_refused(rig, role); }});
    if (!isolated) continue;
    cases.push_back({fmt::format("contract/memory/starved/{}", to_string(role)),
                     [=](Rig& rig) { return survives_starvation(rig, role); }});
  }
}

}  // namespace keel::conformance
