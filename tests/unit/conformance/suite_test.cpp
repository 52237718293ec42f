// Sound devices pass the suite, and each fault fails the case that is meant for it.

#include <set>

#include "broken_device.h"
#include "keel/backends/devices.h"
#include "keel/conformance/check.h"
#include "support/sanitizers.h"
#include "support/status_checks.h"

namespace keel::test {
namespace {

CheckReport check(const std::string& spec, const CheckOptions& options = {}) {
  return must(check_device([&] { return open_device(spec); }, options));
}

CheckReport check(Fault fault, const std::string& filter, int seconds = 300) {
  return must(check_device([=] { return open_broken(fault); },
                           {.filter = filter, .isolate = true, .time_limit = std::chrono::seconds(seconds)}));
}

testing::AssertionResult is_sound(const CheckReport& report) {
  std::string failures;
  for (const CaseResult& each : report.cases) {
    if (each.verdict == Verdict::kFailed) failures += each.name + ": " + each.message + "\n";
  }
  return failures.empty() ? is_ok(report.status()) : testing::AssertionFailure() << failures;
}

testing::AssertionResult caught(const CheckReport& report, std::string_view name, std::string_view phrase) {
  for (const CaseResult& each : report.cases) {
    if (each.name != name) continue;
    if (each.verdict == Verdict::kFailed && each.message.find(phrase) != std::string::npos &&
        !report.status().ok())
      return testing::AssertionSuccess();
    return testing::AssertionFailure() << name << " gave: " << each.message;
  }
  return testing::AssertionFailure() << name << " did not run";
}

TEST(Suite, CpuPassesEveryCase) {
  const CheckReport report = check("cpu:threads=2", {.quick = true});
  EXPECT_TRUE(is_sound(report));
  EXPECT_GT(report.count(Verdict::kPassed), 3500U);
  EXPECT_EQ(report.count(Verdict::kUnsupported), 0U);
  std::set<std::string> names;
  for (const CaseResult& each : report.cases) EXPECT_TRUE(names.insert(each.name).second) << each.name;
}

TEST(Suite, PortableLayoutsKeepTheContract) {
  EXPECT_TRUE(is_sound(check("cpu:isa=portable:threads=1", {.filter = "contract/storage"})));
}

TEST(Suite, HostilePassesWhatItDoesNotDecline) {
  const CheckReport report = check("hostile", {.quick = true});
  EXPECT_TRUE(is_sound(report));
  EXPECT_GT(report.count(Verdict::kPassed), 2500U);
  EXPECT_GT(report.count(Verdict::kUnsupported), 50U);
}

TEST(Suite, HostileKeepsTheContractUnderOtherSeeds) {
  for (int seed = 2; seed < (kSanitized ? 3 : 5); ++seed) {
    const std::string spec = "hostile:seed=" + std::to_string(seed) + (seed == 2 ? ":decline=0" : "");
    const CheckReport report = check(spec, {.filter = "contract/", .isolate = true});
    EXPECT_TRUE(is_sound(report)) << spec;
    EXPECT_GT(report.count(Verdict::kPassed), 200U) << spec;
  }
}

TEST(Suite, ADeclinedOpIsNeverAPass) {
  const CheckReport report = check("hostile:decline=100", {.filter = "rope/F32"});
  EXPECT_EQ(report.count(Verdict::kUnsupported), report.cases.size());
  EXPECT_TRUE(fails_with(report.status(), StatusCode::kUnsupported, {"no case passed"}));
  EXPECT_TRUE(fails_with(check("cpu", {.filter = "no such case"}).status(), StatusCode::kNotFound));
}

TEST(Suite, ADeviceWithOnlyMatMulStillFacesTheContract) {
  const CheckReport report = check(Fault::kOnlyF32MatMul, "contract/");
  EXPECT_TRUE(is_sound(report));
  for (const CaseResult& each : report.cases) {
    if (each.name.starts_with("contract/storage/") || each.name.starts_with("contract/errors/")) continue;
    EXPECT_EQ(each.verdict, Verdict::kPassed) << each.name;
  }
}

TEST(Suite, ReportsADeviceThatDoesNotOpenAndCanBeCancelled) {
  for (const bool isolate : {false, true}) {
    EXPECT_TRUE(fails_with(check_device([] { return open_device("cpu:7"); }, {.isolate = isolate}),
                           StatusCode::kNotFound, {"no device 7"}));
    const CheckOptions options{.isolate = isolate,
                               .progress = [](const Progress& at) { return at.done < 2; }};
    EXPECT_TRUE(fails_with(check_device([] { return open_device("cpu"); }, options), StatusCode::kCancelled));
  }
  EXPECT_TRUE(fails_with(check_device([]() -> Result<Device> { std::_Exit(0); }, {.isolate = true}),
                         StatusCode::kInternal, {"opened the device", "exited with status 0"}));
}

TEST(Faults, TheBackendIsSoundWithoutOne) {
  const CheckReport report = check(Fault::kNone, "contract/");
  EXPECT_TRUE(is_sound(report));
  EXPECT_EQ(report.count(Verdict::kUnsupported), 0U);
}

TEST(Faults, ACopyThatOvertakesQueuedWork) {
  const CheckReport report = check(Fault::kCopyOvertakesRun, "-after-run/on-wait");
  EXPECT_TRUE(caught(report, "contract/order/write-after-run/on-wait", "a write overtook"));
  EXPECT_TRUE(caught(report, "contract/order/read-after-run/on-wait", "a read overtook"));
  EXPECT_TRUE(caught(report, "contract/order/copy-after-run/on-wait", "a copy overtook"));
}

TEST(Faults, ACopyThatDoesNotWait) {
  EXPECT_TRUE(caught(check(Fault::kCopyDoesNotWait, "array/cpu/to-it"), "contract/array/cpu/to-it/1021",
                     "returned before it had finished"));
  EXPECT_TRUE(caught(check(Fault::kCopyDoesNotWait, "host-bytes-dropped"),
                     "contract/lifetime/host-bytes-dropped/on-wait", "after it had finished"));
}

TEST(Faults, StateThatHangsOnATensorAndIsLostInAView) {
  const CheckReport report = check(Fault::kViewLosesState, "matrix/Q4_K");
  EXPECT_TRUE(caught(report, "contract/storage/matrix/Q4_K/views-compute", "a view from row 3"));
}

TEST(Faults, AMappedWeightThatIsNotTransformedExactlyOnce) {
  for (const Fault fault : {Fault::kMappedSkipsTransform, Fault::kTransformsTwice})
    EXPECT_TRUE(
        caught(check(fault, "F16/mapped"), "contract/storage/matrix/F16/mapped-once", "the first program"));
}

TEST(Faults, ATransformedCopyThatLeaks) {
  EXPECT_TRUE(
      caught(check(Fault::kTransformLeaks, "unload/Q8_0"), "contract/memory/load-and-unload/Q8_0", "leaks"));
}

TEST(Faults, AnAbortWhenMemoryRunsOut) {
  const CheckReport report = check(Fault::kAbortsWithoutMemory, "/state");
  EXPECT_TRUE(caught(report, "contract/memory/starved/state", "signal 6"));
  EXPECT_EQ(report.count(Verdict::kFailed), 1U);
}

TEST(Faults, AReadPastTheCallersBytesFailsOneCaseAndTheRestRun) {
  const CheckReport report = check(Fault::kReadsPastSource, "storage/plain");
  EXPECT_TRUE(caught(report, "contract/storage/plain/F32/partial-transfers", "the process"));
  EXPECT_EQ(report.cases.size(), 4U);
}

TEST(Faults, AHang) {
  const std::string name = "contract/order/one-queue/at-once";
  EXPECT_TRUE(caught(check(Fault::kHangs, name, 2), name, "no answer for 2 s"));
}

TEST(Faults, AnOpThatIsClaimedAndThenRefusedOrWrong) {
  EXPECT_TRUE(caught(check(Fault::kRefusesClaimedOp, "scale/F32/7/"), "scale/F32/7/plain", "had claimed"));
  const std::string rope = "rope/F32/halves/3x5x64x64/plain/to-63";
  EXPECT_TRUE(caught(check(Fault::kWrongRope, rope), rope, "value 1 is"));
  const std::string fusion = "fusion/gated-products/Q4_0/1/last-wanted";
  EXPECT_TRUE(caught(check(Fault::kWrongFusedGate, fusion), fusion, "value 1 is"));
}

}  // namespace
}  // namespace keel::test
