#pragma once

#include "models/settings.h"

// The keys that published files have, and that an architecture may leave unread. Any other key under its
// prefix stops the load. Once an architecture reads one of these, its row no longer applies to that
// architecture.

namespace keel::models {

/// Under the architecture's prefix in a GGUF file.
inline constexpr InertKey kInertGgufKeys[] = {
    // Descriptions, and sizes that the tensors settle.
    {"vocab_size"},
    {"tensor_data_layout"},
    {"expert_feed_forward_length"},
    // Granite 4's files have these even if they have no such layers. A layer's tensors would stop the load.
    {"expert_shared_feed_forward_length"},
    {"ssm."},
    // Converters write the epsilon under the names of both kinds of norm.
    {"attention.layer_norm_epsilon"},
    {"attention.layer_norm_rms_epsilon"},
    // Images, sound and their places in a prompt. For text, the sections of M-RoPE all turn alike.
    {"vision."},
    {"audio."},
    {"mm."},
    {"deepstack_mapping"},
    {"n_deepstack_layers"},
    {"rope.dimension_sections"},
    {"rope.section_order"},
    {"ple.image_token_id"},
    // These are read whenever the window or the kind of RoPE scaling that they refine is in use.
    {"attention.sliding_window_pattern"},
    {"rope.freq_base_swa"},
    {"rope.scale_linear"},
    {"rope.scaling.factor"},
    {"rope.scaling.finetuned"},
    {"rope.scaling.yarn_attn_factor"},
    {"rope.scaling.yarn_beta_fast"},
    {"rope.scaling.yarn_beta_slow"},
    {"rope.scaling.yarn_ext_factor"},
    {"rope.scaling.yarn_log_multiplier"},
    {"rope.scaling.yarn_truncate"},

    {"classifier.", "0", "rerankers of this architecture"},
    {"rope.scaling.type", "none", "RoPE for this architecture"},
    {"attn_logit_softcapping", "0", "capping of activations"},
    {"attention.clamp_kqv", "0", "capping of activations"},
    {"swiglu_clamp", "0", "capping of activations"},
    {"swiglu_clamp_exp", "0", "capping of activations"},
    {"swiglu_clamp_shexp", "0", "capping of activations"},
    {"attention.max_alibi_bias", "0", "ALiBi"},
    {"attention.rope_pattern", "1", "layers without RoPE"},
    {"attention.scale", "0", "that scale for this architecture"},
    {"attention.temperature_scale", "0", "an attention temperature"},
    {"rope.scaling.alpha", "0 1", "that RoPE scaling"},
    {"embedding_scale", "0 1", "that scale for this architecture"},
    {"residual_scale", "0 1", "that scale for this architecture"},
    {"logit_scale", "0 1", "that scale for this architecture"},
    {"use_parallel_residual", "0", "parallel residuals"},
    {"nextn_predict_layers", "0", "layers that predict further tokens"},
    {"classifier_free_guidance", "0", "classifier-free guidance"},
    {"expert_count", "0", "experts for this architecture"},
    {"expert_used_count", "0", "experts for this architecture"},
    {"expert_shared_count", "0", "shared experts"},
    {"expert_group_count", "0 1", "groups of experts"},
    {"expert_group_used_count", "0 1", "groups of experts"},
    {"expert_gating_func", "0 1", "routing by anything but a softmax"},
    {"expert_weights_scale", "0 1", "scaled routing weights"},
    {"leading_dense_block_count", "0", "dense layers among those with experts"},
};

/// transformers passes over the fields of config.json that a model's class does not have, and so does Keel.
/// These are the ones that it applies to every class.
inline constexpr InertKey kInertConfigKeys[] = {
    {"is_causal", "1", "attention in both directions for this architecture"},
    {"is_encoder_decoder", "0", "encoder-decoder models"},
    {"per_layer_config.", "-", "layers of different sizes"},
    {"attention_chunk_size", "0", "chunked attention"},
};

/// The members of a config's RoPE settings, each of which is read for the kinds of scaling that use it.
inline constexpr InertKey kInertRopeKeys[] = {
    {"rope_parameters.type"},
    {"rope_parameters.factor"},
    {"rope_parameters.original_max_position_embeddings"},
    {"rope_parameters.attention_factor"},
    {"rope_parameters.beta_fast"},
    {"rope_parameters.beta_slow"},
    {"rope_parameters.mscale"},
    {"rope_parameters.mscale_all_dim"},
    {"rope_parameters.truncate"},
    {"rope_parameters.low_freq_factor"},
    {"rope_parameters.high_freq_factor"},
    {"rope_parameters.short_factor"},
    {"rope_parameters.long_factor"},
    {"rope_parameters.finetuned"},
    {"rope_parameters.max_position_embeddings"},
    {"rope_parameters.attn_factor"},  // Only vLLM reads it.
    {"rope_parameters.mrope_section"},
    {"rope_parameters.mrope_interleaved"},
    {"rope_parameters.extrapolation_factor", "1", "that variant of YaRN"},
    {"rope_parameters.llama_4_scaling_beta", "0", "an attention temperature"},
};

}  // namespace keel::models
