#pragma once

#include "models/layers/decoder.h"

// What each Qwen takes from the one before.

namespace keel::models {

void configure_qwen2(Settings& keys, ModelSpec& model);
void import_qwen2_config(Settings& config, ImportedConfig& out);
Value qwen3_forward(ModelBuilder& b);

/// The hybrid layers, with a dense block in each.
void configure_qwen_hybrid(Settings& keys, ModelSpec& model, HeadOrder head_order);
/// Replaces the dense blocks by experts, beside one that is shared.
void configure_qwen_hybrid_experts(Settings& keys, ModelSpec& model);
Value qwen_hybrid_forward(ModelBuilder& b);
/// These two translate what the two above read.
void import_qwen_hybrid_config(Settings& config, ImportedConfig& out);
void import_qwen_hybrid_experts(Settings& config, ImportedConfig& out);
/// The modules that Qwen3-Next and Qwen3.5 have in common, and the changes that they need.
extern const HfLayout kQwenHybridLayout;
Status rearrange_qwen_hybrid(const ModelSpec& model, std::vector<formats::TensorInfo>& tensors);

void import_qwen35_config(Settings& config, ImportedConfig& out);
void import_qwen35moe_config(Settings& config, ImportedConfig& out);
extern const HfLayout kQwen35Layout;
Status rearrange_qwen35(const ModelSpec& model, std::vector<formats::TensorInfo>& tensors);

}  // namespace keel::models
