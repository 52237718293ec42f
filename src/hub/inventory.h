#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "keel/base/status.h"

// The models in the cache, which other programs share.

namespace keel::hub {

struct CachedModel {
  std::string name;  ///< OWNER/NAME[@REVISION][:QUANT]
  std::string path;  ///< What to open.
  std::uint64_t bytes = 0;
};

/// The GGUF models and the folders with safetensors, in the order of their names.
Result<std::vector<CachedModel>> list_cached(const std::string& root);

/// Removes a model by its name in the list, and returns the bytes that this has freed. Contents that another
/// model shares stay. OWNER/NAME also stands for a whole repository, if that has at most one model.
Result<std::uint64_t> remove_cached(const std::string& root, std::string_view name);

}  // namespace keel::hub
