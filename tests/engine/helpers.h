#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "keel/engine/context.h"
#include "support/model_generator.h"
#include "support/status_checks.h"
#include "support/temp_dir.h"

namespace keel::test {

Model open_on(const std::string& path, std::string_view device = "cpu:threads=2");

/// "cpu:isa=..." for each instruction set that this machine has.
std::vector<std::string> cpu_variants();

/// The same tokens for the same arguments.
std::vector<Token> some_tokens(std::size_t count, Token vocab_size = 256, unsigned seed = 1);
/// Every token wants its logits.
std::vector<BatchItem> batch_of(std::span<const Token> tokens, std::int32_t sequence = 0);

/// The rows that the batch asks for, one after another.
std::vector<float> logits_of(Context& context, std::span<const BatchItem> batch);
/// Likewise for every token, in a new context.
std::vector<float> logits_of(const Model& model, std::span<const Token> tokens,
                             const ContextOptions& options = {});

::testing::AssertionResult same_bits(std::span<const float> actual, std::span<const float> expected);

/// Collects the library's log while it lives.
class CapturedLog {
 public:
  CapturedLog();
  ~CapturedLog();
  CapturedLog(const CapturedLog&) = delete;
  CapturedLog& operator=(const CapturedLog&) = delete;

  const std::string& text() const { return text_; }

 private:
  std::string text_;
};

}  // namespace keel::test
