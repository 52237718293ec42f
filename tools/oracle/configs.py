"""The config.json of a tiny model of each architecture."""

VOCABULARY = 23

COMMON: dict[str, object] = {"vocab_size": VOCABULARY, "bos_token_id": 1, "eos_token_id": 2}
LLAMA = COMMON | {
    "model_type": "llama",
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "intermediate_size": 80,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": True,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
EXPERTS: dict[str, object] = {"num_experts_per_tok": 2, "tie_word_embeddings": False}
GEMMA3 = LLAMA | {
    "model_type": "gemma3_text",
    "num_hidden_layers": 6,
    "head_dim": 16,
    "sliding_window": 8,
    "query_pre_attn_scalar": 64,
    "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    "final_logit_softcapping": 5.0,
}
HYBRID = LLAMA | {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "head_dim": 32,
    "rms_norm_eps": 1e-6,
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
}
SHARED_EXPERTS = EXPERTS | {
    "num_experts": 4,
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 96,
}
QWEN35 = HYBRID | {
    "model_type": "qwen3_5_text",
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1000.0,
        "partial_rotary_factor": 0.25,
        "mrope_section": [2, 1, 1],
        "mrope_interleaved": True,
    },
}
ROUTED = LLAMA | {
    "num_hidden_layers": 3,
    "tie_word_embeddings": False,
    "n_routed_experts": 8,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 32,
    "n_group": 4,
    "topk_group": 2,
    "n_shared_experts": 2,
    "routed_scaling_factor": 1.5,
    "norm_topk_prob": True,
    "first_k_dense_replace": 1,
}
LATENT = ROUTED | {
    "num_key_value_heads": 4,
    "q_lora_rank": 24,
    "kv_lora_rank": 32,
    "qk_nope_head_dim": 16,
    "qk_rope_head_dim": 8,
    "v_head_dim": 24,
}
GRANITE_SCALES: dict[str, object] = {
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.4,
    "attention_multiplier": 0.125,
    "logits_scaling": 2.0,
}
GRANITE_HYBRID = (
    LLAMA
    | GRANITE_SCALES
    | {
        "model_type": "granitemoehybrid",
        "architectures": ["GraniteMoeHybridForCausalLM"],
        "num_hidden_layers": 3,
        "layer_types": ["mamba", "attention", "mamba"],
        "position_embedding_type": "nope",
        "intermediate_size": 32,
        "shared_intermediate_size": 96,
        "num_local_experts": 5,
        "num_experts_per_tok": 2,
        "mamba_expand": 2,
        "mamba_n_heads": 8,
        "mamba_d_head": 16,
        "mamba_n_groups": 1,
        "mamba_d_state": 16,
        "mamba_d_conv": 4,
        "mamba_chunk_size": 16,
    }
)
NEMOTRON = LLAMA | {
    "model_type": "nemotron_h",
    "num_hidden_layers": 4,
    "tie_word_embeddings": False,
    "layer_norm_epsilon": 1e-5,
    "head_dim": 16,
    "mamba_num_heads": 6,
    "mamba_head_dim": 16,
    "n_groups": 2,
    "ssm_state_size": 16,
    "conv_kernel": 3,
    "chunk_size": 16,
}
LFM2 = LLAMA | {
    "num_hidden_layers": 3,
    "layer_types": ["conv", "full_attention", "conv"],
    "norm_eps": 1e-5,
    "conv_L_cache": 3,
    "rope_theta": 1000.0,
}
GEMMA4 = LLAMA | {
    "model_type": "gemma4_text",
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "head_dim": 8,
    "global_head_dim": 16,
    "sliding_window": 8,
    "hidden_size_per_layer_input": 0,
    "num_kv_shared_layers": 0,
    "final_logit_softcapping": 5.0,
    "rope_parameters": {
        "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
        "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1000.0},
    },
}
# A token sees up to 4 blocks of 4, so the indexer chooses from position 19 on.
QWEN4 = QWEN35 | {
    "hc_count": 3,
    "hc_lowrank": 16,
    "indexer_n_heads": 6,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 16,
    "indexer_budget": 16,
    "indexer_compress_ratio": 4,
    "output_gate_type": "sigmoid",
}
NGRAMS: dict[str, object] = {
    "eos_token_id": 7,
    "ple_layer_ids": [1],
    "ple_conv_kernel_size": 4,
    "ngram_size": 3,
    "heads_per_ngram": 2,
    "ngram_vocab_size_base": 30,
    "make_ngram_vocab_size_divisible_by": 16,
    "split_ngram_parts": 4,
}
CONFIGS: dict[str, dict[str, object]] = {
    "llama": LLAMA
    | {
        "head_dim": 24,
        "attention_bias": True,
        "mlp_bias": True,
        "tie_word_embeddings": False,
        "rope_theta": 500.0,
    },
    "llama3": LLAMA
    | {
        "rope_scaling": {
            "rope_type": "llama3",
            "factor": 4.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 32,
        }
    },
    "granite": LLAMA | GRANITE_SCALES | {"model_type": "granite"},
    "gpt2": COMMON | {"model_type": "gpt2", "n_layer": 2, "n_embd": 48, "n_head": 3, "n_positions": 64},
    "mistral": LLAMA | {"model_type": "mistral", "sliding_window": 8},
    "mixtral": LLAMA | EXPERTS | {"model_type": "mixtral", "num_local_experts": 4},
    "qwen2": LLAMA
    | {"model_type": "qwen2", "use_sliding_window": True, "sliding_window": 8, "max_window_layers": 1},
    "qwen3": LLAMA | {"model_type": "qwen3", "head_dim": 32, "rope_scaling": YARN},
    "qwen3moe": LLAMA
    | EXPERTS
    | {
        "model_type": "qwen3_moe",
        "head_dim": 16,
        "num_experts": 5,
        "moe_intermediate_size": 64,
        "norm_topk_prob": True,
    },
    "qwen3next": HYBRID | SHARED_EXPERTS | {"model_type": "qwen3_next"},
    "qwen35": QWEN35,
    # With four experts, two nearly tie for a recorded token, and a device with few bits picks the other.
    "qwen35moe": QWEN35 | SHARED_EXPERTS | {"model_type": "qwen3_5_moe_text", "num_experts": 5},
    "qwen35_with_vision": {
        "model_type": "qwen3_5",
        "architectures": ["Qwen3_5ForConditionalGeneration"],
        "tie_word_embeddings": True,
        "text_config": QWEN35
        | {"linear_value_head_dim": 8, "layer_types": None, "full_attention_interval": 3},
        "vision_config": {
            "depth": 0,
            "hidden_size": 4,
            "intermediate_size": 4,
            "num_heads": 1,
            "patch_size": 2,
            "out_hidden_size": 64,
            "num_position_embeddings": 4,
        },
    },
    "gemma3": GEMMA3,
    "gemma3_with_vision": {
        "model_type": "gemma3",
        "text_config": GEMMA3 | {"num_hidden_layers": 1, "final_logit_softcapping": None},
        "mm_tokens_per_image": 1,
        "vision_config": {
            "hidden_size": 4,
            "intermediate_size": 4,
            "num_hidden_layers": 0,
            "num_attention_heads": 1,
            "image_size": 2,
            "patch_size": 2,
            "vision_use_head": False,
        },
    },
    "phi3": LLAMA
    | {
        "model_type": "phi3",
        "pad_token_id": 0,
        "sliding_window": 24,
        "partial_rotary_factor": 0.75,
        "original_max_position_embeddings": 32,
        "rope_scaling": {
            "type": "longrope",
            "short_factor": [1.0, 1.1, 1.2, 1.3, 1.4, 1.5],
            "long_factor": [1.0, 2.0, 3.0, 4.0, 6.0, 8.0],
        },
    },
    "gpt_oss": LLAMA
    | EXPERTS
    | {
        "model_type": "gpt_oss",
        "head_dim": 16,
        "intermediate_size": 64,
        "num_local_experts": 4,
        "sliding_window": 8,
        "rope_scaling": YARN | {"truncate": False},
    },
    "smollm3": LLAMA
    | {"model_type": "smollm3", "num_hidden_layers": 4, "pad_token_id": 0, "rope_theta": 500.0},
    "mistral3": LLAMA
    | {
        "model_type": "ministral3",
        "head_dim": 16,
        "rope_parameters": YARN
        | {"rope_theta": 1000.0, "mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.5},
    },
    "gemma4": GEMMA4
    | {
        "num_kv_shared_layers": 2,
        "use_double_wide_mlp": True,
        "hidden_size_per_layer_input": 16,
        "vocab_size_per_layer_input": VOCABULARY,
    },
    "gemma4_moe": GEMMA4
    | {
        "num_hidden_layers": 2,
        "layer_types": ["sliding_attention", "full_attention"],
        "attention_k_eq_v": True,
        "num_global_key_value_heads": 1,
        "enable_moe_block": True,
        "num_experts": 5,
        "top_k_experts": 2,
        "moe_intermediate_size": 32,
    },
    "qwen4": QWEN4 | SHARED_EXPERTS | NGRAMS | {"model_type": "qwen4_moe_text", "num_experts": 5},
    "qwen4_dense": QWEN4
    | {
        "model_type": "qwen4_text",
        "num_hidden_layers": 2,
        "layer_types": ["linear_attention", "full_attention"],
        "output_gate_type": None,
        "indexer_budget": 6,
        "indexer_compress_ratio": 2,
    },
    "lfm2": LFM2 | {"model_type": "lfm2", "block_ff_dim": 140, "block_multiple_of": 32, "conv_bias": True},
    "lfm2moe": LFM2
    | {
        "model_type": "lfm2_moe",
        "num_dense_layers": 1,
        "num_experts": 5,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 32,
    },
    "deepseek2": LATENT
    | {
        "model_type": "deepseek_v3",
        "scoring_func": "sigmoid",
        "rope_scaling": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0},
    },
    "glm4_flash": LATENT
    | {
        "model_type": "glm4_moe_lite",
        "num_hidden_layers": 2,
        "q_lora_rank": None,
        "n_group": 1,
        "topk_group": 1,
        "attention_bias": True,
    },
    "glm4moe": ROUTED
    | {"model_type": "glm4_moe", "head_dim": 32, "attention_bias": True, "use_qk_norm": True},
    "minimax_m2": LLAMA
    | EXPERTS
    | {
        "model_type": "minimax_m2",
        "head_dim": 16,
        "rotary_dim": 8,
        "rope_theta": 1000.0,
        "intermediate_size": 64,
        "num_local_experts": 5,
        "scoring_func": "sigmoid",
    },
    "granitemoe": LLAMA
    | GRANITE_SCALES
    | EXPERTS
    | {"model_type": "granitemoe", "intermediate_size": 64, "num_local_experts": 5},
    "granitehybrid": GRANITE_HYBRID,
    "granitehybrid_dense": GRANITE_HYBRID
    | {
        "position_embedding_type": "rope",
        "intermediate_size": 96,
        "num_local_experts": 0,
        "num_experts_per_tok": 0,
        "mamba_n_groups": 2,
        "mamba_proj_bias": True,
    },
    "nemotron_h": NEMOTRON | {"hybrid_override_pattern": "M*M-", "mlp_bias": True},
    "nemotron_h_moe": ROUTED
    | NEMOTRON
    | {
        "hybrid_override_pattern": "ME*M",
        "moe_shared_expert_intermediate_size": 96,
        "moe_latent_size": 32,
    },
}
