#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/json.h"
#include "keel/engine/model.h"
#include "support/temp_dir.h"

// Values from transformers, which `scripts/oracle --record` writes in this folder.

namespace keel::test {

constexpr double kMaxNmse = 1e-5;

std::vector<std::int32_t> integers(const Json& array);

/// The normalized mean squared error of those logits that were recorded, given a row for each token.
double logit_error(std::span<const float> rows, const Json& expected);
/// The same for a model, with `pass_tokens` tokens at a time.
double logit_error(const Model& model, const Json& expected, std::int32_t pass_tokens = 64);

/// A file with the noise of tools/oracle/tiny.py, in tensors of these names and shapes.
std::string safetensors(const Json& shapes);

/// A tiny model as transformers saves it.
struct RecordedModel {
  explicit RecordedModel(const std::string& name);
  /// `value` is JSON.
  void set_in_config(std::string_view key, std::string_view value) const;

  const Json expected;
  const TempDir folder;
};

}  // namespace keel::test
