#include <set>

#include "conformance/op_cases.h"
#include "conformance/product.h"
#include "keel/backends/devices.h"
#include "support/status_checks.h"

namespace keel::conformance {
namespace {

using test::fails_with;
using test::is_ok;
using test::must;

constexpr TensorType kType{DType::kF32, {64}};

Device hostile(const std::string& options) { return must(open_device("hostile:" + options)); }

TEST(Hostile, FailsOnlyTheNthAllocation) {
  const Device device = hostile("fail_allocation=2");
  EXPECT_TRUE(is_ok(device.allocate({kType})));
  EXPECT_TRUE(fails_with(device.allocate({kType}), StatusCode::kOutOfMemory, {"hostile", "out of memory"}));
  EXPECT_TRUE(is_ok(device.allocate({kType})));
  EXPECT_EQ(device.memory_used(), 0U);
}

TEST(Hostile, FailsOnlyTheNthCommand) {
  for (int seed = 0; seed < 8; ++seed) {
    const Device device = hostile("fail_command=3:seed=" + std::to_string(seed));
    const Tensor tensor = must(device.allocate({kType}));
    const HostBuffer bytes = must(HostBuffer::allocate(kType.bytes()));
    Queue queue = must(device.make_queue());
    queue.write(tensor, 0, bytes);
    const Event second = queue.write(tensor, 0, bytes);
    EXPECT_TRUE(fails_with(queue.write(tensor, 0, bytes).wait(), StatusCode::kInternal, {"command 3"}));
    EXPECT_TRUE(is_ok(second.wait()));
    must(queue.reset());
    EXPECT_TRUE(is_ok(queue.write(tensor, 0, bytes).wait()));
  }
}

TEST(Hostile, DeclinesBySeedOpAndTypeButNotBySize) {
  const auto claims = [](const Device& device, std::int64_t tokens) {
    std::vector<bool> claimed;
    for (const DType dtype : numeric_types()) {
      const Graph graph = must(exact_product({dtype, {tokens, 256}}, tokens)).graph;
      claimed.push_back(must(device.query(graph)).check_complete(graph).ok());
    }
    return claimed;
  };
  std::set<std::vector<bool>> answers;
  for (int seed = 0; seed < 6; ++seed) {
    const std::string options = "decline=50:seed=" + std::to_string(seed);
    EXPECT_EQ(claims(hostile(options), 1), claims(hostile(options), 5));
    answers.insert(claims(hostile(options), 1));
  }
  EXPECT_EQ(answers.size(), 6U);
  EXPECT_EQ(claims(hostile("decline=0"), 1), std::vector(numeric_types().size(), true));
  EXPECT_EQ(claims(hostile("decline=100"), 1), std::vector(numeric_types().size(), false));
}

TEST(Hostile, LeavesNothingInAWorkspace) {
  const Device device = hostile("decline=0");
  GraphBuilder b;
  const Graph graph = must(b.build({b.scale(b.input("x", kType), 2)}));
  const Program program = must(device.compile(graph, std::array{must(device.allocate({kType}))},
                                              std::array{must(device.allocate({kType}))}));
  const Tensor workspace = must(device.allocate_workspace(program.workspace_bytes()));
  must(must(device.make_queue()).run(program, workspace, {}).wait());
  EXPECT_TRUE(must(contents(device, workspace)) == Bytes(workspace.bytes(), std::byte{0xFF}));
}

TEST(Hostile, IsADiscreteDeviceThatIsNeverChosenByDefault) {
  const Device device = hostile("seed=3");
  EXPECT_FALSE(device.info().automatic);
  EXPECT_NE(device.info().memory_pool, "host");
  EXPECT_GT(must(device.storage_bytes({kType, Op::kWeight})), kType.bytes());
  EXPECT_GT(must(device.storage_bytes({kType, Op::kState})), kType.bytes());
}

TEST(Hostile, ExplainsABadOption) {
  constexpr StatusCode kInvalid = StatusCode::kInvalidArgument;
  EXPECT_TRUE(fails_with(open_device("hostile:decline=101"), kInvalid, {"0 to 100", "101"}));
  EXPECT_TRUE(fails_with(open_device("hostile:seed=-1"), kInvalid, {"seed"}));
  EXPECT_TRUE(fails_with(open_device("hostile:sead=1"), kInvalid, {"'sead'", "fail_command"}));
}

}  // namespace
}  // namespace keel::conformance
