#include "os/numa.h"

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <filesystem>
#include <set>

#include "keel/backends/devices.h"
#include "support/engine_helpers.h"

namespace keel::test {
namespace {

std::set<int> thread_ids() {
  std::set<int> ids;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task"))
    ids.insert(std::stoi(task.path().filename()));
  return ids;
}

TEST(CpuPlacement, BindsADevicesThreadsAndNotTheCaller) {
  const std::string allowed = CpuSet::allowed().to_string();
  const int first = std::stoi(allowed);
  const Device warm =
      must(open_device("cpu:threads=2"));  // A sanitizer starts its own thread with the first.
  const std::set<int> before = thread_ids();
  const Device device = must(open_device("cpu:threads=3:cpus=" + std::to_string(first)));
  int bound = 0;
  for (const int id : thread_ids()) {
    cpu_set_t mask;
    if (before.contains(id) || sched_getaffinity(id, sizeof mask, &mask) != 0) continue;
    bound += CPU_COUNT(&mask) == 1 && CPU_ISSET(first, &mask) ? 1 : 0;
  }
  EXPECT_EQ(bound, 2);
  EXPECT_EQ(CpuSet::allowed().to_string(), allowed);
}

TEST(CpuPlacement, RefusesWhatTheMachineLacks) {
  EXPECT_EQ(CpuSet::parse("8+0-2+3").value_or(CpuSet()).to_string(), "0-3+8");
  for (const std::string cpus : {"3-1", "1+", "x", "-1", "1-2-3", "0-99999"})
    EXPECT_TRUE(fails_with(open_device("cpu:cpus=" + cpus), StatusCode::kInvalidArgument, {"0-3+8"})) << cpus;
  EXPECT_TRUE(fails_with(open_device("cpu:cpus=8191"), StatusCode::kNotFound, {"may use"}));
  EXPECT_TRUE(fails_with(open_device("cpu:numa=-1"), StatusCode::kInvalidArgument, {"number of a node"}));
}

int memory_policy() {
  int mode = -1;
  return syscall(SYS_get_mempolicy, &mode, nullptr, 0, nullptr, 0) == 0 ? mode : -1;
}

TEST(Numa, SetsTheMemoryPolicyForTheCallAlone) {
  const Result<std::unique_ptr<NumaNode>> node = NumaNode::find(0);
  if (!node.ok()) GTEST_SKIP() << node.status().message();
  EXPECT_TRUE(fails_with(open_device("cpu:numa=9999"), StatusCode::kNotFound, {"no NUMA node 9999"}));
  if (memory_policy() != MPOL_DEFAULT) GTEST_SKIP() << "this system has no memory policies, or one is set";
  must((*node)->with_its_memory([] {
    EXPECT_NE(memory_policy(), MPOL_DEFAULT);
    return Status();
  }));
  EXPECT_EQ(memory_policy(), MPOL_DEFAULT);
}

/// On a machine that hwloc makes up, with one processor in each node.
TEST(Numa, TwoNodesRunAModelTogether) {
  if (!NumaNode::find(0).ok() || !CpuSet::allowed().has(0) || !CpuSet::allowed().has(1))
    GTEST_SKIP() << "it takes hwloc, and processors 0 and 1";
  const TempDir folder;
  const std::string path = write_model(folder / "model.gguf");
  const ModelOptions options{.split = SplitMode::kTensor};
  const std::vector<float> expected = prompt_then_steps(open_on(path, "cpu,cpu", options));
  setenv("HWLOC_SYNTHETIC", "node:2 core:1 pu:1", 1);
  const Model model = open_on(path, "cpu:numa=1,cpu:numa=0", options);
  unsetenv("HWLOC_SYNTHETIC");
  EXPECT_EQ(model.info().devices[0].properties.back().second, "1");
  EXPECT_EQ(model.info().devices[1].properties.back().second, "0");
  EXPECT_TRUE(same_bits(prompt_then_steps(model), expected));
}

}  // namespace
}  // namespace keel::test
