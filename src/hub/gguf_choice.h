#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "keel/base/status.h"

namespace keel::hub {

/// Whether a file's name is that of a GGUF model, not a projector, a draft model or an importance matrix.
bool is_gguf_model(std::string_view path);

/// Each model under the name of its first file.
std::set<std::string> gguf_models_among(const std::set<std::string>& files);
/// A model's path without its ending and the number of its shard.
std::string_view gguf_stem(std::string_view path);
/// What `choose_gguf` takes for this one of the models: its label, such as Q4_K_M, or else its whole name.
std::string quant_of(const std::set<std::string>& files, const std::string& model);

/// The files of the model with this quantization, in any case: all of its shards, in order. `quant`
/// may also be a file's name. Without one, the choice is Q4_K_M or else Q8_0, as in llama.cpp, and then
/// the type that is nearest to 4 bits without being below.
Result<std::vector<std::string>> choose_gguf(const std::set<std::string>& files, std::string_view quant);

}  // namespace keel::hub
