#include "models/arch/llama.h"

// Llama with a sliding window, in every layer or in those that `layer_types` names. GGUF calls it `llama`
// too.

namespace keel::models {
namespace {

constexpr std::string_view kMistralModelTypes[] = {"mistral", "ministral"};
constexpr HfDefault kMistralDefaults[] = {{"max_position_embeddings", 131072}, {"sliding_window", 4096}};
constexpr HfLayout kMistralLayout = {"model.", "layers.", {}, &kLlamaLayout, kMistralDefaults};

void import_mistral_config(Settings& config, ImportedConfig& out) {
  import_llama_sizes(config, out);
  import_window(config, by_layer_types(config, every_layer), out);
}

}  // namespace

const Architecture kMistral = {"llama",         configure_llama,      decoder_forward, kMistralModelTypes,
                               &kMistralLayout, import_mistral_config};

}  // namespace keel::models
