#include "conformance/op_cases.h"
#include "conformance/product.h"
#include "keel/backends/devices.h"
#include "keel/device/array.h"
#include "support/status_checks.h"

namespace keel::conformance {
namespace {

using test::fails_with;
using test::is_ok;
using test::must;

TEST(CpuStorage, AMappedWeightIsEitherKeptOrTransformedAndEvicted) {
  const Device device = must(open_device("cpu"));
  constexpr std::size_t kBytes = std::size_t{2} << 20;
  const auto file = std::make_shared<MappedSource>(Bytes(kBytes, std::byte{1}));
  const auto load = [&](std::span<const Use> uses) {
    return must(device.allocate(
        {{DType::kF16, {1024, 1024}}, Op::kWeight, uses, HostBuffer::wrap(file->bytes, file)}));
  };
  const Tensor transformed = load(kAsMatrix);
  EXPECT_EQ(file->evicted, kBytes);
  EXPECT_EQ(file.use_count(), 1);

  const Tensor kept = load({});
  EXPECT_EQ(file.use_count(), 2);
  EXPECT_EQ(device.memory_used(), 2 * kBytes);
  must(Array(device, kept).copy_from(Bytes(kBytes, std::byte{2})));
  EXPECT_TRUE(must(contents(device, kept)) == Bytes(kBytes, std::byte{2}));
  EXPECT_TRUE(must(contents(device, transformed)) == file->bytes);
}

TEST(CpuStorage, ASmallWeightDoesNotKeepItsFileResident) {
  const Device device = must(open_device("cpu"));
  const auto file = std::make_shared<MappedSource>(Bytes(4096, std::byte{1}));
  const Tensor gain =
      must(device.allocate({{DType::kF32, {1024}}, Op::kWeight, {}, HostBuffer::wrap(file->bytes, file)}));
  EXPECT_EQ(file->evicted, 4096U);
  EXPECT_EQ(file.use_count(), 1);
  EXPECT_TRUE(must(contents(device, gain)) == file->bytes);
}

TEST(CpuStorage, ALargeMatrixServesAUseThatWasNotDeclared) {
  const Device device = must(open_device("cpu:threads=2"));
  ScenarioBuilder b("undeclared");
  const Value matrix = random_matrix(b, DType::kF16, 1024, 1024);
  const Scenario scenario = must(b.finish(std::array{b.cast(matrix, DType::kF32)}));
  const Tensor arranged =
      must(upload(device, {{DType::kF16, {1024, 1024}}, Op::kWeight, kAsMatrix}, scenario.parameters[0]));
  const auto loaded = must(LoadedScenario::create(scenario, device, std::array{arranged}));
  EXPECT_TRUE(is_ok(compare(must(loaded.run({})), must(run_scenario(scenario, device)), 0)));
}

TEST(Devices, NameTheIndexThatIsOutOfRange) {
  ScenarioBuilder b("bad");
  const Value table = random_matrix(b, DType::kF16, 9, 4);
  const Value rows = b.gather_rows(table, b.integers(b.tokens(1), std::array{12}));
  const Scenario scenario = must(b.finish(std::array{rows}));
  for (const char* spec : {"reference", "cpu"}) {
    EXPECT_TRUE(fails_with(run_scenario(scenario, must(open_device(spec))), StatusCode::kOutOfRange,
                           {"gather_rows", "index 12", "9 rows"}));
  }
}

TEST(Devices, ExplainABadSpec) {
  constexpr StatusCode kInvalid = StatusCode::kInvalidArgument;
  EXPECT_TRUE(fails_with(open_device("tpu"), kInvalid, {"tpu", "cpu", "reference"}));
  EXPECT_TRUE(fails_with(open_device("cpu:thread=2"), kInvalid, {"'thread'", "memory, threads, isa"}));
  EXPECT_TRUE(fails_with(open_device("cpu:threads=0"), kInvalid, {"1 to 1024"}));
  EXPECT_TRUE(fails_with(open_device("cpu:isa=mmx"), kInvalid, {"mmx", "portable"}));
  EXPECT_TRUE(fails_with(open_device("cpu:1"), StatusCode::kNotFound));
  for (const DriverReport& driver : must(list_devices())) {
    for (const DeviceInfo& device : driver.devices) EXPECT_TRUE(is_ok(open_device(device.name)));
  }
}

}  // namespace
}  // namespace keel::conformance
