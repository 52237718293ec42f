// Compiles every kernel that the conformance suite launches, with the fp16 and subgroup paths that PoCL
// lacks.

#include <bit>
#include <map>
#include <set>

#include "backends/opencl/kernel_library.h"
#include "conformance/op_cases.h"
#include "kernels/gpu/lowering.h"
#include "support/cli_fixture.h"

namespace keel::test {
namespace {

class Ocloc : public ::testing::Test {
 protected:
  Outcome compile(const std::string& source, const std::string& options) const {
    const Launch ocloc{.program = KEEL_OCLOC_ROOT "/usr/bin/ocloc",
                       .environment = {{"LD_LIBRARY_PATH", KEEL_OCLOC_ROOT "/usr/lib/x86_64-linux-gnu"}}};
    folder.write("kernel.cl", source);
    return keel({"compile", "-device", "tgllp", "-file", folder / "kernel.cl", "-out_dir", folder.path(),
                 "-options", options},
                ocloc);
  }

  const opencl::Hardware xe{.limits = {std::size_t{4} << 30, 64 << 10, 96},
                            .max_group = 256,
                            .fma = true,
                            .fp16 = true,
                            .subgroups = true};
  const TempDir folder;
};

TEST_F(Ocloc, CompilesEveryKernel) {
  std::map<std::string, gpu::Variant> variants;
  for (const conformance::GraphCase& each : conformance::graph_cases()) {
    const Graph graph = must(each.scenario()).graph;
    const gpu::LaunchList list =
        must(gpu::make_launch_list(graph, gpu::planned_bindings(graph), xe.limits, gpu::lower));
    for (const gpu::Launch& launch : list.launches)
      variants[std::string(launch.variant.kernel) + launch.variant.macros] = launch.variant;
  }
  std::set<std::string_view> kernels;
  for (const auto& [name, variant] : variants) {
    const std::size_t group = std::bit_floor(std::min(variant.most_lanes / xe.vector, xe.max_group));
    const Outcome outcome = compile(opencl::source_of(variant), opencl::options_for(variant, xe, group));
    EXPECT_EQ(outcome.status, 0) << name << "\n" << outcome.out << outcome.err;
    kernels.insert(variant.kernel);
  }
  EXPECT_EQ(kernels.size(), 24);
  EXPECT_GE(variants.size(), 3 * conformance::numeric_types().size() + 22);
}

TEST_F(Ocloc, WouldRefuseABadKernel) {
  EXPECT_NE(compile("kernel void bad() { undeclared(); }", "").status, 0);
}

}  // namespace
}  // namespace keel::test
