#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "cli/flags/command_line.h"
#include "keel/engine/model.h"
#include "keel/engine/sampler.h"

namespace keel::cli {

/// llama.cpp's sampling options.
class SamplingFlags {
 public:
  void declare(CommandLine& line);

  /// The model's defaults, with what the user set on top.
  SamplerOptions options(const ModelInfo& model) const;
  /// Whether --repeat-last-n was given.
  bool has_penalty_window() const { return repeat_last_n_.has_value(); }

 private:
  std::optional<float> temperature_;
  std::optional<std::int32_t> top_k_;
  std::optional<float> top_p_;
  std::optional<float> min_p_;
  std::optional<std::int32_t> repeat_last_n_;
  std::optional<float> repeat_penalty_;
  std::optional<float> frequency_penalty_;
  std::optional<float> presence_penalty_;
  std::optional<std::uint64_t> seed_;
  std::vector<LogitBias> logit_bias_;
  bool ignore_end_ = false;
};

}  // namespace keel::cli
