// Running under `ulimit -v` and `ulimit -d`.

#include "support/cli_fixture.h"
#include "support/sanitizers.h"

namespace keel::test {
namespace {

class AddressSpace : public CliTest {
 protected:
  void SetUp() override {
    if (kSanitized) GTEST_SKIP() << "sanitizers reserve terabytes of address space";
    write_model(model, {.context_length = 4'000'000});  // The whole cache takes 1 GB.
  }

  static Launch limit(rlim_t bytes, int resource = RLIMIT_AS) { return {.limits = {{resource, bytes}}}; }
};

TEST_F(AddressSpace, AnyLimitGivesTheTextOrOutOfMemory) {
  rlim_t least = 1 << 20;
  while (keel({"--version"}, limit(least)).status != 0 && least < (1 << 30))
    least += 1 << 18;  // The loader's.

  for (const std::string devices :
       {"", " --device hostile:decline=30,cpu,reference -ts 1,1,1", " --device hostile,cpu"}) {
    const Arguments arguments = on_model("run -p a -n 4 -l 65+100 -t 2 -c 50000" + devices);
    int refusals = 0;
    Outcome outcome;
    for (rlim_t bytes = least; bytes < (1 << 30); bytes += bytes / 32, ++refusals) {
      outcome = keel(arguments, limit(bytes));
      if (outcome.status == 0) break;
      EXPECT_TRUE(exits_with(outcome, 1, {"out of memory"})) << bytes << " bytes," << devices;
    }
    EXPECT_EQ(outcome.out, "AAAA") << devices;
    EXPECT_GT(refusals, 10) << devices;
  }
}

TEST_F(AddressSpace, AnUnsetContextShrinksToFit) {
  for (const int resource : {RLIMIT_AS, RLIMIT_DATA}) {
    for (const rlim_t megabytes : {150, 300, 700}) {
      const Launch limited = limit(megabytes << 20, resource);
      const Outcome outcome = keel(on_model("run -p a -n 4 -l 65+100 -t 2 --device cpu"), limited);
      EXPECT_TRUE(exits_with(outcome, 0, {"shrinking the context"})) << megabytes;
      EXPECT_EQ(outcome.out, "AAAA");
      EXPECT_TRUE(
          exits_with(keel(on_model("run -p a -c 4000000 -t 2 --device cpu"), limited), 1, {"would fit"}));
    }
  }
}

}  // namespace
}  // namespace keel::test
