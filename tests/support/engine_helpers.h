#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "keel/device/device.h"
#include "keel/engine/context.h"
#include "support/model_generator.h"
#include "support/status_checks.h"
#include "support/temp_dir.h"

namespace keel::test {

/// `devices` is a list with commas.
Model open_on(const std::string& path, std::string_view devices = "cpu:threads=2", ModelOptions options = {});
Result<Model> open_on(const std::string& path, const std::vector<Device>& devices, ModelOptions options = {});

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

/// A prompt of 20 tokens in uneven passes, then 3 single tokens.
std::vector<float> prompt_then_steps(const Model& model, std::int32_t pass_tokens = 17);

/// Whether a sequence goes on alike after its start has been copied to another.
::testing::AssertionResult copies_sequences(const Model& model, DType cache_type = DType::kF16);

/// The mean squared error over the mean square.
double normalized_error(std::span<const float> actual, std::span<const float> expected);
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
