// Running under `ulimit -v` and `ulimit -d`.

#include <csignal>

#include "support/sanitizers.h"
#include "support/worker_process.h"

namespace keel::test {
namespace {

class AddressSpace : public CliTest {
 protected:
  void SetUp() override {
    if (kSanitized) GTEST_SKIP() << "sanitizers reserve terabytes of address space";
    write_model(model, {.context_length = 4'000'000});  // The whole cache takes 1 GB.
  }

  static Launch limit(rlim_t bytes, int resource = RLIMIT_AS) { return {.limits = {{resource, bytes}}}; }
  /// The least address space in which the loader can start the program.
  static rlim_t least_limit() {
    static const rlim_t kLeast = [] {
      rlim_t bytes = 1 << 20;
      while (keel({"--version"}, limit(bytes)).status != 0 && bytes < (1 << 30)) bytes += 1 << 18;
      return bytes;
    }();
    return kLeast;
  }
};

TEST_F(AddressSpace, AnyLimitGivesTheTextOrOutOfMemory) {
  const rlim_t least = least_limit();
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

TEST_F(AddressSpace, RaisingTheLimitByTheReportedShortfallIsEnough) {
  const Arguments arguments = on_model("run -p a -n 1 -t 2 --device cpu -c 500000");
  const rlim_t least = least_limit() >> 20;
  for (const rlim_t megabytes : {least + 20, least + 80, least + 160}) {
    const Outcome refusal = keel(arguments, limit(megabytes << 20));
    ASSERT_TRUE(exits_with(refusal, 1, {"MiB is missing under ulimit"}));
    const double missing = std::stod(refusal.err.substr(refusal.err.find(", so ") + 5));
    EXPECT_TRUE(exits_with(keel(arguments, limit((megabytes + static_cast<rlim_t>(missing) + 1) << 20)), 0))
        << refusal.err;
  }
}

TEST_F(AddressSpace, AClientOrAWorkerWithoutRoomSaysSo) {
  if (!has_workers()) GTEST_SKIP() << "Keel was built without gRPC";
  const WorkerProcess worker;
  int clients = 0;
  int workers = 0;
  for (rlim_t megabytes = (least_limit() >> 20) + 1; megabytes < 400 || clients == 0 || workers == 0;
       megabytes += 7 + megabytes / 100 * 4) {
    ASSERT_LT(megabytes, 2000);
    const Outcome outcome =
        keel(on_model("run -p a -n 2 -c 64 -t 1 --rpc " + worker.address()), limit(megabytes << 20));
    clients += outcome.status == 0 ? 1 : 0;
    if (outcome.status != 0) {
      EXPECT_TRUE(exits_with(outcome, 1, {"out of memory"})) << megabytes;
    }

    Process limited(words("worker --listen 127.0.0.1:0 --device cpu -t 1"), limit(megabytes << 20));
    const bool listens = limited.read_output();
    workers += listens ? 1 : 0;
    if (listens) limited.send(SIGTERM);
    EXPECT_TRUE(listens ? exits_with(limited.wait(), 0) : exits_with(limited.wait(), 1, {"out of memory"}))
        << megabytes;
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
