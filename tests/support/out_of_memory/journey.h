#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "keel/engine/context.h"

namespace keel::test {

/// What a program does with a model, from opening it to printing text, in steps that can be repeated if they
/// fail. It allocates nothing of its own, so every request during a step is Keel's.
class Journey {
 public:
  enum Step : std::uint8_t {
    kOpen,
    kTokenize,
    kCreateContext,
    kCreateSampler,
    kPrompt,
    kSample,
    kExtend,
    kPrint,
    kEnd
  };
  static constexpr std::int32_t kVocabulary = 260;
  static constexpr std::int32_t kPassTokens = 4;

  struct Outcome {
    std::array<float, kVocabulary> logits{};
    Token token = 0;
    std::string text;

    bool operator==(const Outcome&) const = default;
  };

  /// The arguments must outlive the journey.
  Journey(const std::string& path, const ModelOptions& options, std::int32_t pass_tokens = kPassTokens)
      : path_(path), options_(options), pass_tokens_(pass_tokens) {}

  /// Takes the remaining steps before `end`, and stops at one that fails.
  Status advance(Step end = kEnd);
  Step step() const { return step_; }
  const Outcome& outcome() const { return outcome_; }

 private:
  Status take_step();
  Status decode(std::span<const Token> tokens);

  /// With larger passes than the usual context has room for, the prompt is long too.
  bool is_long() const { return pass_tokens_ > kLength; }
  static constexpr std::int32_t kLength = 16;
  static constexpr std::int32_t kLongLength = 72;
  static constexpr std::string_view kLongText =
      "012345678901234567890123456789012345678901234567890123456789012345";

  const std::string& path_;
  const ModelOptions& options_;
  std::int32_t pass_tokens_;
  Step step_ = kOpen;
  std::optional<Model> model_;
  std::vector<Token> prompt_;
  std::optional<Context> context_;
  std::optional<Sampler> sampler_;
  Outcome outcome_;
};

}  // namespace keel::test
