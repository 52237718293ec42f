#include "models/layers/decoder.h"

// Llama with one matrix for Q, K and V, one for the gate and the up projection, and LongRoPE.

namespace keel::models {
namespace {

constexpr std::string_view kPhi3ModelTypes[] = {"phi3"};

constexpr HfModule kPhi3Modules[] = {{"self_attn.qkv_proj", "attn_qkv"}, {"mlp.gate_up_proj", "ffn_up"}};
constexpr HfDefault kPhi3Defaults[] = {
    {"rms_norm_eps", 1e-5}, {"max_position_embeddings", 4096}, {"original_max_position_embeddings", 4096}};
constexpr HfLayout kPhi3Layout = {"model.", "layers.", kPhi3Modules, &kDecoderLayout, kPhi3Defaults};

void configure_phi3(Settings& keys, ModelSpec& model) {
  configure_decoder(keys, model, {RopePairing::kHalves});
  for (LayerSpec& layer : model.layers) std::get<DenseSpec>(layer.ffn).has_fused_gate = true;
}

void import_phi3_config(Settings& config, ImportedConfig& out) {
  out.rotates_partly = true;
  import_decoder_config(config, out);
  require_silu(config);
  out.set_count("attention.sliding_window",
                config.has("sliding_window") ? config.count("sliding_window") : 0);
}

}  // namespace

const Architecture kPhi3 = {"phi3",          configure_phi3, decoder_forward,
                            kPhi3ModelTypes, &kPhi3Layout,   import_phi3_config};

}  // namespace keel::models
