// The library, called while the program exits.

#include <cstdio>
#include <cstdlib>

#include "support/engine_helpers.h"

namespace keel::test {
namespace {

std::vector<float> logits_from_a_new_model() {
  const TempDir folder;
  const std::string path = folder / "model.gguf";
  write_model(path, {});
  // Without shares, measured speeds would choose among devices that round differently.
  return logits_of(open_on(path, "cpu:threads=1,hostile,reference", {.shares = {1, 1, 1}}), some_tokens(4));
}

[[noreturn]] void run_before_and_while_exiting() {
  // Made before any of the library's static objects, so destroyed after them.
  static struct Host {
    ~Host() {
      const ::testing::AssertionResult same = same_bits(logits_from_a_new_model(), logits);
      std::fputs(same.message(), stderr);
      std::_Exit(same ? 7 : 2);
    }
    std::vector<float> logits;
  } host;
  host.logits = logits_from_a_new_model();
  std::exit(1);
}

TEST(Exiting, TheDestructorOfAStaticObjectMayRunAModel) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // A new process, in which the library is yet unused.
  EXPECT_EXIT(run_before_and_while_exiting(), testing::ExitedWithCode(7), "");
}

}  // namespace
}  // namespace keel::test
