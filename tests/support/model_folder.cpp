#include <algorithm>
#include <filesystem>
#include <map>

#include "base/byte_order.h"
#include "base/errors.h"
#include "base/json.h"
#include "base/strings.h"
#include "os/files.h"
#include "support/model_generator.h"
#include "support/status_checks.h"
#include "tensor/codecs.h"

// The way from GGUF back to transformers, written apart from the product's way there so that each checks the
// other.

namespace keel::test {
namespace {

using Names = std::map<std::string, std::string, std::less<>>;

const Names kLlamaNames = {{"token_embd", "model.embed_tokens"},
                           {"output_norm", "model.norm"},
                           {"output", "lm_head"},
                           {"attn_norm", "input_layernorm"},
                           {"attn_q", "self_attn.q_proj"},
                           {"attn_k", "self_attn.k_proj"},
                           {"attn_v", "self_attn.v_proj"},
                           {"attn_output", "self_attn.o_proj"},
                           {"ffn_norm", "post_attention_layernorm"},
                           {"ffn_gate", "mlp.gate_proj"},
                           {"ffn_up", "mlp.up_proj"},
                           {"ffn_down", "mlp.down_proj"}};
const Names kGpt2Names = {{"token_embd", "transformer.wte"},
                          {"position_embd", "transformer.wpe"},
                          {"output_norm", "transformer.ln_f"},
                          {"output", "lm_head"},
                          {"attn_norm", "ln_1"},
                          {"attn_qkv", "attn.c_attn"},
                          {"attn_output", "attn.c_proj"},
                          {"ffn_norm", "ln_2"},
                          {"ffn_up", "mlp.c_fc"},
                          {"ffn_down", "mlp.c_proj"}};

void write_text(const std::string& path, std::string_view text) {
  OutputFile file = must(OutputFile::create(path));
  must(file.write(text));
  must(file.commit());
}

/// Every tensor in the spec's type, as a saved model has them, and little-endian.
ModelDraft::Tensor to_saved(const ModelDraft::Tensor& tensor, const ModelSpec& spec, std::int64_t head_size) {
  const bool is_gpt2 = spec.architecture == "gpt2";
  const std::vector<std::string_view> parts = split(tensor.name, '.');
  const bool in_layer = parts[0] == "blk";
  const std::string stem(parts[parts.size() - 2]);
  const std::string layer =
      in_layer ? fmt::format("{}.{}.", is_gpt2 ? "transformer.h" : "model.layers", parts[1]) : "";
  const std::string name =
      fmt::format("{}{}.{}", layer, (is_gpt2 ? kGpt2Names : kLlamaNames).at(stem), parts.back());

  const Shape& shape = tensor.type.shape;
  const std::int64_t rows = shape[0];
  const std::int64_t columns = shape.element_count() / rows;
  const bool transposed = is_gpt2 && in_layer && shape.rank() == 2;
  std::vector<float> values(static_cast<std::size_t>(rows * columns));
  dequantize(tensor.type.dtype, tensor.bytes.data(), values);
  std::vector<float> moved(values.size());
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::int64_t within = row % head_size;
    const std::int64_t to = stem == "attn_q" || stem == "attn_k"
                                ? row - within + (within + within % 2 * (head_size - 1)) / 2
                                : row;
    for (std::int64_t column = 0; column < columns; ++column) {
      moved[transposed ? column * rows + row : to * columns + column] = values[row * columns + column];
    }
  }
  ModelDraft::Tensor saved{name, {spec.type, transposed ? Shape{columns, rows} : shape}};
  saved.bytes.resize(saved.type.bytes());
  quantize(spec.type, moved, saved.bytes.data());
  if (std::endian::native == std::endian::big) swap_byte_order(spec.type, saved.bytes);
  return saved;
}

/// The header is not padded, so the data has whatever alignment that gives, as in older files.
void write_safetensors(const std::string& path, std::span<const ModelDraft::Tensor> tensors) {
  std::string header = R"({"__metadata__":{"format":"pt"})";
  std::string data;
  for (const auto& [name, type, bytes] : tensors) {
    header +=
        fmt::format(R"(,"{}":{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})", name,
                    info(type.dtype).name, to_string(type.shape), data.size(), data.size() + bytes.size());
    data.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  }
  header += '}';
  std::string length(sizeof(std::uint64_t), '\0');
  store<std::uint64_t>(length.data(), header.size(), std::endian::little);
  write_text(path, length + header + data);
}

void write_weights(const std::string& folder, std::span<const ModelDraft::Tensor> tensors, int shards) {
  if (shards == 1) return write_safetensors(folder + "/model.safetensors", tensors);
  std::vector<std::string> entries;
  for (int shard = 0; shard < shards; ++shard) {
    const std::string file = fmt::format("model-{:05}-of-{:05}.safetensors", shard + 1, shards);
    const std::size_t begin = tensors.size() * shard / shards;
    const auto part = tensors.subspan(begin, tensors.size() * (shard + 1) / shards - begin);
    write_safetensors(folder + "/" + file, part);
    for (const ModelDraft::Tensor& tensor : part)
      entries.push_back(fmt::format(R"("{}":"{}")", tensor.name, file));
  }
  write_text(folder + "/model.safetensors.index.json",
             R"({"metadata":{},"weight_map":{)" + join(entries, ",") + "}}");
}

std::string config_json(const ModelSpec& spec, const formats::Metadata& keys, std::int64_t head_size) {
  std::string out = "{\n";
  const auto add = [&](std::string_view key, const auto& value) {
    out += fmt::format("  \"{}\": {},\n", key, value);
  };
  const bool is_gpt2 = spec.architecture == "gpt2";
  add(is_gpt2 ? "n_layer" : "num_hidden_layers", spec.layers);
  add(is_gpt2 ? "n_embd" : "hidden_size", spec.hidden_size);
  add(is_gpt2 ? "n_inner" : "intermediate_size", spec.ffn_size);
  add(is_gpt2 ? "n_head" : "num_attention_heads", spec.heads);
  add(is_gpt2 ? "n_positions" : "max_position_embeddings", spec.context_length);
  add(is_gpt2 ? "layer_norm_epsilon" : "rms_norm_eps", 1e-5);
  if (!is_gpt2) {
    add("num_key_value_heads", spec.kv_heads);
    add("head_dim", head_size);
    add("attention_bias", spec.biases);
    add("mlp_bias", spec.biases);
  }
  if (spec.architecture == "granite") {
    const auto add_scale = [&](std::string_view key, const char* from) {
      add(key, fmt::format("{:f}", must(keys.real(from))));
    };
    add_scale("embedding_multiplier", "granite.embedding_scale");
    add_scale("residual_multiplier", "granite.residual_scale");
    add_scale("attention_multiplier", "granite.attention.scale");
    add_scale("logits_scaling", "granite.logit_scale");
  }
  add("tie_word_embeddings", spec.tied);
  add("vocab_size", spec.vocab_size);
  add("bos_token_id", spec.vocab_size - 2);
  add("eos_token_id", spec.vocab_size - 1);
  return out + fmt::format("  \"model_type\": \"{}\"\n}}\n", spec.architecture);
}

std::string tokenizer_json(const formats::Metadata& keys) {
  const auto tokens = must(keys.strings("tokenizer.ggml.tokens"));
  std::vector<std::string> vocab;
  std::vector<std::string> added;
  std::vector<std::string> merges;
  for (std::size_t id = 0; id < tokens.size(); ++id) {
    vocab.push_back(fmt::format("{}:{}", json_string(tokens[id]), id));
    if (id + 2 < tokens.size()) continue;
    added.push_back(
        fmt::format(R"({{"id":{},"content":"{}","single_word":false,"lstrip":false,"rstrip":false,)"
                    R"("normalized":false,"special":true}})",
                    id, tokens[id]));
  }
  for (const std::string& merge : must(keys.strings("tokenizer.ggml.merges")))
    merges.push_back(json_string(merge));
  return fmt::format(
      R"({{"version":"1.0","added_tokens":[{0}],"normalizer":null,"pre_tokenizer":{1},"post_processor":null,)"
      R"("decoder":{1},"model":{{"type":"BPE","vocab":{{{2}}},"merges":[{3}]}}}})",
      join(added, ","),
      R"({"type":"ByteLevel","add_prefix_space":false,"trim_offsets":true,"use_regex":true})",
      join(vocab, ","), join(merges, ","));
}

}  // namespace

std::string write_hf_model(const std::string& folder, const ModelSpec& spec, int shards) {
  const ModelDraft draft = generate_model(spec);
  const std::int64_t head_size = must(draft.metadata.integer(spec.architecture + ".attention.key_length"));
  std::vector<ModelDraft::Tensor> saved;
  saved.reserve(draft.tensors.size());
  for (const ModelDraft::Tensor& tensor : draft.tensors) saved.push_back(to_saved(tensor, spec, head_size));
  std::filesystem::create_directories(folder);
  write_weights(folder, saved, shards);
  write_text(folder + "/config.json", config_json(spec, draft.metadata, head_size));
  write_text(folder + "/tokenizer.json", tokenizer_json(draft.metadata));
  return folder;
}

}  // namespace keel::test
