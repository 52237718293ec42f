#pragma once

#include "formats/model_file.h"
#include "models/builder.h"
#include "models/settings.h"

// An MTP head is one more layer, which predicts the token after the next. It takes the next token and the
// model's hidden state before that token. Keel runs it as a model of its own, with that one layer.

namespace keel::models {

/// Takes the layers that predict later tokens from the end of `model.layers`.
void set_aside_prediction_layers(Settings& keys, ModelSpec& model);

bool has_prediction_head(const formats::ModelFile& file, const ModelSpec& model);
/// Whether the file is one of those that llama.cpp's converter writes for a head alone.
bool is_only_prediction_head(const formats::ModelFile& file);

/// The head's tensors as layer 0, with the embedding and the output's tensors that it uses.
Result<formats::ModelFile> extract_prediction_head(const formats::ModelFile& file, const ModelSpec& model);
/// The head has the model's attention, and the feed-forward block of its last layer.
ModelSpec describe_prediction_head(const formats::ModelFile& file, ModelSpec model);

/// In a head, mixes the hidden states into the embedded tokens. In any other model it changes nothing.
Value join_hidden_states(ModelBuilder& b, Value embedded);

}  // namespace keel::models
