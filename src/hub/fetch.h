#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "hub/download.h"
#include "hub/settings.h"
#include "keel/base/progress.h"
#include "keel/base/status.h"

namespace keel::hub {

/// The caller's chances to refuse a model before its weights are fetched. None may be empty.
struct Checks {
  std::function<Status(const std::string& path)> config;       ///< Of config.json.
  std::function<Status(const std::string& folder)> tokenizer;  ///< Once its files are there, if it has any.
  PrefixCheck gguf;                                            ///< Of the first shard.
};

/// The path in the cache of the model OWNER/NAME[@REVISION][:QUANT], brought up to date if the hub can be
/// reached.
Result<std::string> fetch(std::string_view name, const Settings& settings, const Checks& checks,
                          const ProgressCallback& progress);

}  // namespace keel::hub
