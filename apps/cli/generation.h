#pragma once

#include <functional>

#include "cli/flags/sampling_flags.h"
#include "keel/engine/generator.h"

// What `run` and `chat` share.

namespace keel::cli {

struct GenerationFlags {
  SamplingFlags sampling;
  std::int32_t max_tokens = -1;
  bool show_special = false;
  bool show_speeds = true;
  // What constrains the text, as it was given and compiled.
  std::string json_schema;
  std::string gbnf;
  std::optional<Grammar> grammar;

  void declare(CommandLine& line);
  GenerationRequest request(const Model& model, std::vector<Token> prompt) const;

 private:
  Status constrain(bool is_schema, std::string_view text);
};

struct Answer {
  std::string text;
  std::string reasoning;
  Finish finish = Finish::kNotYet;  ///< kNotYet if it was cut off.
  std::int32_t prompt_tokens = 0;   ///< That were not in the cache.
  std::int32_t reused = 0;
  std::int32_t generated = 0;
  std::int32_t drafted = 0;
  std::int32_t accepted = 0;
  double prompt_seconds = 0;
  double generation_seconds = 0;

  /// Without a line ending.
  std::string speeds() const;
};

/// Streams one request's text to standard output, and its reasoning to standard error. It is cut off when
/// `goes_on` says no, which is asked about each token, and with -1 while the prompt is read.
Result<Answer> stream_answer(Generator& generator, const GenerationRequest& request,
                             const std::function<bool(Token)>& goes_on, bool shows_progress = true);

}  // namespace keel::cli
