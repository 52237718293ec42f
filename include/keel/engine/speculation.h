#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "keel/device/device_types.h"

namespace keel {

/// How a Generator guesses the next tokens, so that one pass can yield several. On the CPU, the text is the
/// same whatever these say. docs/speculation.md has the details.
struct SpeculationOptions {
  static constexpr std::int32_t kMostTokens = 63;

  /// "auto", "none", or drafters with commas between them: "ngram", "grammar", "draft-mtp" and
  /// "draft-simple". llama.cpp's names work too. In a generator's `options()`, this lists the drafters that
  /// are in use.
  std::string types = "auto";
  /// The path of a smaller model with the same vocabulary, or of a file that holds the model's MTP head.
  std::string draft_model;
  /// Where the draft model or the MTP head runs. By default, that is the model's first device in this
  /// process.
  std::vector<DeviceSpec> draft_devices;
  std::int32_t max_tokens = 15;  ///< Of one draft. More than kMostTokens counts as that many.
  /// Whether measured costs and acceptance decide how much is drafted. If not, every draft is verified whole.
  bool adapts = true;
};

}  // namespace keel
