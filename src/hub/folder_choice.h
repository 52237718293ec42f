#pragma once

#include <set>
#include <string>
#include <vector>

#include "keel/base/status.h"

// Which files of a repository in transformers' format Keel reads.

namespace keel::hub {

inline constexpr const char* kConfigFile = "config.json";

/// Fails, naming what the repository has instead, unless it holds a configuration and safetensors.
Status check_folder_files(const std::set<std::string>& files);

/// The small files among `files` that describe the model, other than kConfigFile.
std::vector<std::string> description_files(const std::set<std::string>& files);

/// The safetensors files, all among `files`. The description files must be in `folder` already.
Result<std::vector<std::string>> weight_files(const std::set<std::string>& files, const std::string& folder);

/// The one to fetch, if the repository has it.
std::string tokenizer_file(const std::set<std::string>& files);

}  // namespace keel::hub
