#include <cerrno>
#include <limits>
#include <vector>

#include "base/byte_order.h"
#include "base/checked.h"
#include "base/errors.h"
#include "base/log_remedies.h"
#include "base/strings.h"
#include "keel/base/cause.h"
#include "keel/base/log.h"
#include "support/status_checks.h"

namespace keel {
namespace {

using test::fails_with;

TEST(Status, GainsContextAndKeepsItsCode) {
  const Status failure = error(StatusCode::kBadData, "{} bytes", 3).within("a.gguf").within("cpu");
  EXPECT_EQ(failure.code(), StatusCode::kBadData);
  EXPECT_EQ(failure.message(), "cpu: a.gguf: 3 bytes");
  EXPECT_TRUE(Status().within("anything").ok());
  EXPECT_EQ(Status(StatusCode::kOutOfMemory, {}).message(), "out of memory");
}

TEST(Status, KeepsItsCauseThroughContextRemediesAndResults) {
  const Status plain(StatusCode::kOutOfMemory, "no room");
  const Result<int> result = plain.with_cause(Cause::kContextTooLarge, 256).within("cpu").with_remedy("!");
  EXPECT_EQ(result.status().code(), StatusCode::kOutOfMemory);
  EXPECT_EQ(result.status().cause(), Cause::kContextTooLarge);
  EXPECT_EQ(result.status().suggestion(), 256);
  EXPECT_EQ(result.status().message(), "cpu: no room!");
  EXPECT_EQ(plain.cause(), Cause::kNone);
  EXPECT_EQ(Status().with_cause(Cause::kNoWorker).cause(), Cause::kNone);
}

TEST(Status, ARemedyGoesBeforeTheFinalFullStop) {
  EXPECT_EQ(Status(kInvalid, "It failed. Wait.").with_remedy(", or leave").message(),
            "It failed. Wait, or leave.");
  EXPECT_EQ(Status().with_remedy("anything").message(), "ok");
}

TEST(Status, AResultCannotSucceedWithoutAValue) {
  EXPECT_TRUE(fails_with(Result<int>(Status()), StatusCode::kInternal));
}

TEST(Status, ExceptionsBecomeFailures) {
  const auto throwing = [](auto exception) { return guarded([&]() -> Result<int> { throw exception; }); };
  EXPECT_TRUE(fails_with(throwing(std::bad_alloc()), StatusCode::kOutOfMemory, {"out of memory"}));
  EXPECT_TRUE(fails_with(throwing(std::length_error("vector")), StatusCode::kOutOfMemory, {"out of memory"}));
  EXPECT_TRUE(fails_with(throwing(std::logic_error("oops")), StatusCode::kInternal, {"oops"}));
  EXPECT_TRUE(fails_with(throwing(42), StatusCode::kInternal));
}

TEST(Status, SystemFailuresUseTheWordsThatPeopleSearchFor) {
  EXPECT_TRUE(fails_with(system_failure(ENOMEM, "map"), StatusCode::kOutOfMemory, {"map: out of memory"}));
  EXPECT_TRUE(fails_with(system_failure(ENOSPC, "write"), StatusCode::kIoError, {"disk is full"}));
  EXPECT_TRUE(fails_with(system_failure(ENOENT, "open"), StatusCode::kNotFound, {"No such file"}));
}

TEST(Messages, FormatSizesAndForeignText) {
  EXPECT_EQ(format_bytes(1023), "1023 B");
  EXPECT_EQ(format_bytes(9 << 20), "9.0 MiB");
  EXPECT_EQ(format_bytes(std::numeric_limits<std::uint64_t>::max()), "16.0 EiB");
  EXPECT_EQ(printable("a\x1b[2J\n"), "a\\x1b[2J\\x0a");
  EXPECT_EQ(printable(std::string(119, 'x') + "é"), std::string(119, 'x') + "...");
}

TEST(Checked, ReportsOverflow) {
  constexpr std::uint64_t kMax = std::numeric_limits<std::uint64_t>::max();
  EXPECT_EQ(checked_add(kMax - 1, 1), kMax);
  EXPECT_FALSE(checked_add(kMax, 1));
  EXPECT_FALSE(checked_mul(std::int64_t{1} << 32, std::int64_t{1} << 31));
  EXPECT_TRUE(range_fits<std::uint64_t>(8, 0, 8));
  EXPECT_FALSE(range_fits<std::uint64_t>(2, kMax, 8));
  EXPECT_EQ(ceil_div(kMax, 2), kMax / 2 + 1);
}

TEST(ByteOrder, ReadsBothOrdersAtAnyAlignment) {
  const unsigned char bytes[] = {0, 1, 2, 3, 4};
  EXPECT_EQ(load<std::uint32_t>(bytes + 1, std::endian::little), 0x04030201U);
  EXPECT_EQ(load<std::uint32_t>(bytes + 1, std::endian::big), 0x01020304U);
}

TEST(Strings, SplitJoinAndParse) {
  EXPECT_EQ(join(split(",a,,b", ','), "|"), "|a||b");
  EXPECT_EQ(join(list_items(" a b ,, ,c\r"), "|"), "a b|c");
  EXPECT_EQ(parse_number<int>("-12"), -12);
  for (const char* text : {"", "1x", " 1", "99999999999"}) EXPECT_FALSE(parse_number<int>(text)) << text;
}

TEST(Log, AFailureGetsARemedyOnlyIfAFrontEndHasAskedForThat) {
  std::vector<std::string> lines;
  set_log_sink([&](LogLevel /*level*/, std::string_view line) { lines.emplace_back(line); });
  const Status failure(kInvalid, "full");
  set_log_remedies([](const Status& logged) noexcept { return logged.with_remedy(" (make room)"); });
  log_failure(LogLevel::kInfo, failure);
  set_log_remedies(nullptr);
  log_failure(LogLevel::kInfo, failure);
  set_log_sink({});
  EXPECT_EQ(lines, (std::vector<std::string>{"full (make room)", "full"}));
}

TEST(Log, ReachesTheSinkEvenIfItThrows) {
  std::vector<std::string> lines;
  set_log_sink([&](LogLevel /*level*/, std::string_view line) {
    lines.emplace_back(line);
    throw std::runtime_error("sink");
  });
  log_message(LogLevel::kInfo, "one");
  log_message(LogLevel::kWarning, "two");
  set_log_sink({});
  EXPECT_EQ(lines, (std::vector<std::string>{"one", "two"}));
}

}  // namespace
}  // namespace keel
