#include "models/arch/llama.h"

// Llama with experts. GGUF calls it `llama` too.

namespace keel::models {
namespace {

constexpr std::string_view kMixtralModelTypes[] = {"mixtral"};

constexpr HfModule kMixtralModules[] = {
    {"block_sparse_moe.gate", "ffn_gate_inp", HfModule::Change::kWiden},
    {"block_sparse_moe.experts.#.w1", "ffn_gate_exps"},
    {"block_sparse_moe.experts.#.w3", "ffn_up_exps"},
    {"block_sparse_moe.experts.#.w2", "ffn_down_exps"},
};
constexpr HfDefault kMixtralDefaults[] = {{"rope_theta", 1e6},        {"rms_norm_eps", 1e-5},
                                          {"num_key_value_heads", 8}, {"num_local_experts", 8},
                                          {"num_experts_per_tok", 2}, {"max_position_embeddings", 131072}};
constexpr HfLayout kMixtralLayout = {"model.", "layers.", kMixtralModules, &kLlamaLayout, kMixtralDefaults};

void import_mixtral_config(Settings& config, ImportedConfig& out) {
  import_llama_sizes(config, out);
  import_experts(config, "num_experts", out);
  import_window(config, every_layer, out);
}

}  // namespace

const Architecture kMixtral = {"llama",         configure_llama,      decoder_forward, kMixtralModelTypes,
                               &kMixtralLayout, import_mixtral_config};

}  // namespace keel::models
