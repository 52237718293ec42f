#include "support/model_generator.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "base/byte_order.h"
#include "base/errors.h"
#include "conformance/random_data.h"
#include "formats/gguf/gguf.h"
#include "formats/gguf/writer.h"
#include "support/status_checks.h"
#include "tensor/codecs.h"
#include "tensor/half.h"

namespace keel::test {
namespace {

/// Depends only on the seed and the tensor's name. The standard fixes the engine's output, but not that
/// of its distributions, so none is used.
class Noise {
 public:
  Noise(std::uint64_t seed, std::string_view name) {
    for (const char letter : name) seed = seed * 1099511628211U + static_cast<unsigned char>(letter);
    engine_.seed(seed);
  }

  std::byte byte() { return static_cast<std::byte>(engine_() >> 56); }
  /// Uniform, with mean 0 and variance 1.
  float value() { return (static_cast<float>(engine_() >> 40) * 0x1p-23F - 1) * 1.7320508F; }

 private:
  std::mt19937_64 engine_;
};

/// Where a block's F16 scales lie, the spread of its values when the scale is 1, and the minimum's
/// scale that centres them.
struct BlockScales {
  int scale_at = 0;
  float spread = 1;
  int minimum_at = -1;
  float minimum = 0;
};

/// Nothing for a type that takes the random blocks of the conformance suite.
std::optional<BlockScales> block_scales(DType dtype) {
  switch (dtype) {
    case DType::kQ2_K: return BlockScales{80, 13.9F, 82, 1.5F};
    case DType::kQ3_K: return BlockScales{108, 43.4F};
    case DType::kQ4_K: return BlockScales{0, 258, 2, 7.5F};
    case DType::kQ5_K: return BlockScales{0, 527, 2, 15.5F};
    case DType::kQ6_K: return BlockScales{208, 1367};
    case DType::kIQ4_NL: return BlockScales{0, 67.6F};
    case DType::kIQ4_XS: return BlockScales{0, 1250};
    case DType::kMXFP4: return BlockScales();
    default: return std::nullopt;
  }
}

void randomize_block(DType dtype, std::span<std::byte> block, float spread, Noise& noise) {
  for (std::byte& byte : block) byte = noise.byte();
  spread *= 1 + 0.2F * noise.value();
  if (dtype == DType::kMXFP4) {
    block[0] = static_cast<std::byte>(128 + std::ilogb(spread / 4));
    return;
  }
  const BlockScales scales = block_scales(dtype).value();
  const float scale = spread / scales.spread;
  store(&block[scales.scale_at], f32_to_f16(scale));
  if (scales.minimum_at >= 0) store(&block[scales.minimum_at], f32_to_f16(scale * scales.minimum));
}

constexpr std::int64_t kConvTaps = 4;
constexpr std::int64_t kDeltaSize = 16;
constexpr std::int64_t kKeyHeads = 2;
constexpr std::int64_t kValueHeads = 4;

class Generator {
 public:
  explicit Generator(const ModelSpec& spec)
      : spec_(spec),
        is_gpt2_(spec.architecture == "gpt2"),
        is_hybrid_(spec.architecture == "qwen35"),
        head_size_(spec.head_size != 0 ? spec.head_size : spec.hidden_size / spec.heads),
        kv_heads_(is_gpt2_ ? spec.heads : spec.kv_heads) {}

  ModelDraft generate() && {
    add_hyperparameters();
    add_tokenizer();
    add_matrix("token_embd", spec_.vocab_size, spec_.hidden_size);
    if (is_gpt2_) add_matrix("position_embd", spec_.context_length, spec_.hidden_size);
    add_norm("output_norm");
    if (!spec_.tied) add_matrix("output", spec_.vocab_size, spec_.hidden_size);
    for (std::int64_t layer = 0; layer < spec_.layers; ++layer) add_layer(layer);
    if (spec_.has_prediction_head) add_prediction_head();
    if (spec_.favours_letters) favour_letters();
    return std::move(draft_);
  }

 private:
  void set(const std::string& key, formats::MetadataValue value) {
    draft_.metadata.set(spec_.architecture + "." + key, std::move(value));
  }
  void set_count(const std::string& key, std::int64_t count) { set(key, static_cast<std::uint32_t>(count)); }

  void add_hyperparameters() {
    draft_.metadata.set("general.architecture", spec_.architecture);
    draft_.metadata.set("general.name", "tiny-" + spec_.architecture);
    set_count("vocab_size", spec_.vocab_size);
    set_count("block_count", spec_.layers);
    set_count("context_length", spec_.context_length);
    set_count("embedding_length", spec_.hidden_size);
    set_count("feed_forward_length", spec_.ffn_size);
    set_count("attention.head_count", spec_.heads);
    set_count("attention.head_count_kv", kv_heads_);
    set_count("attention.key_length", head_size_);
    set_count("attention.value_length", head_size_);
    set(is_gpt2_ ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon", 1e-5F);
    if (!is_gpt2_) set("rope.freq_base", 10000.0F);
    if (spec_.window > 0) {
      set_count("attention.sliding_window", spec_.window);
      set_count("attention.sliding_window_pattern", is_hybrid_ ? 0 : spec_.period);
    }
    if (is_hybrid_) {
      set_count("full_attention_interval", spec_.period);
      set_count("ssm.conv_kernel", kConvTaps);
      set_count("ssm.state_size", kDeltaSize);
      set_count("ssm.group_count", kKeyHeads);
      set_count("ssm.time_step_rank", kValueHeads);
      set_count("ssm.inner_size", kValueHeads * kDeltaSize);
    }
    if (spec_.architecture != "granite") return;
    set("embedding_scale", 12.0F);
    set("residual_scale", 0.25F);
    set("attention.scale", 0.125F);
    set("logit_scale", 2.0F);
  }

  /// The printable stand-ins of byte-level BPE, in the order of the bytes.
  static std::vector<std::string> byte_tokens() {
    std::vector<std::string> tokens;
    for (int byte = 0, spare = 256; byte < 256; ++byte) {
      const bool visible = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
      const int code = visible ? byte : spare++;
      tokens.push_back(code < 128 ? std::string{static_cast<char>(code)}
                                  : std::string{static_cast<char>(0xC0 | code >> 6),
                                                static_cast<char>(0x80 | (code & 63))});
    }
    return tokens;
  }

  void add_tokenizer() {
    if (spec_.vocab_size < 258) throw std::invalid_argument("a vocabulary needs at least 258 tokens");
    constexpr std::string_view kLetters = "etaoinshrdlucmfwypvbgkjqxz";
    const auto words_end = static_cast<std::uint32_t>(spec_.vocab_size - 2);
    std::vector<std::string> tokens = byte_tokens();
    std::vector<std::string> merges;
    for (std::size_t word = 0; tokens.size() < words_end; ++word) {
      const std::size_t stem_index = word / kLetters.size();
      const std::string stem = stem_index < kLetters.size() ? std::string{kLetters[stem_index]}
                                                            : tokens[256 + stem_index - kLetters.size()];
      const char letter = kLetters[word % kLetters.size()];
      merges.push_back(stem + " " + letter);
      tokens.push_back(stem + letter);
    }
    std::vector<std::int32_t> types(tokens.size(), 1);
    tokens.insert(tokens.end(), {"<|bos|>", "<|eos|>"});
    types.resize(tokens.size(), 3);

    formats::Metadata& metadata = draft_.metadata;
    metadata.set("tokenizer.ggml.model", "gpt2");
    metadata.set("tokenizer.ggml.pre", "gpt-2");
    metadata.set("tokenizer.ggml.tokens", std::move(tokens));
    metadata.set("tokenizer.ggml.token_type", types);
    metadata.set("tokenizer.ggml.merges", std::move(merges));
    metadata.set("tokenizer.ggml.bos_token_id", words_end);
    metadata.set("tokenizer.ggml.eos_token_id", words_end + 1);
    metadata.set("tokenizer.ggml.add_bos_token", false);
  }

  void add_tensor(const std::string& name, const TensorType& type, float mean, float spread) {
    draft_.add_noise(spec_.seed, name, type, mean, spread);
  }

  void add_matrix(const std::string& name, std::int64_t rows, std::int64_t columns) {
    const DType dtype = columns % info(spec_.type).block_size == 0 ? spec_.type : DType::kF16;
    add_tensor(name + ".weight", {dtype, {rows, columns}}, 0, 1 / std::sqrt(static_cast<float>(columns)));
  }

  void add_bias(const std::string& name, std::int64_t size) {
    add_tensor(name + ".bias", {DType::kF32, {size}}, 0, 0.1F);
  }

  void add_norm(const std::string& name) {
    add_tensor(name + ".weight", {DType::kF32, {spec_.hidden_size}}, 1, 0.1F);
    if (is_gpt2_) add_bias(name, spec_.hidden_size);
  }

  void add_projection(const std::string& name, std::int64_t rows, std::int64_t columns) {
    add_matrix(name, rows, columns);
    if (is_gpt2_ || spec_.biases) add_bias(name, rows);
  }

  /// Its state decays so slowly that a token still shows hundreds of tokens later.
  void add_delta_net(const std::string& prefix) {
    const std::int64_t value_width = kValueHeads * kDeltaSize;
    const std::int64_t qkv_width = 2 * kKeyHeads * kDeltaSize + value_width;
    add_matrix(prefix + "attn_qkv", qkv_width, spec_.hidden_size);
    add_matrix(prefix + "attn_gate", value_width, spec_.hidden_size);
    add_matrix(prefix + "ssm_beta", kValueHeads, spec_.hidden_size);
    add_matrix(prefix + "ssm_alpha", kValueHeads, spec_.hidden_size);
    add_tensor(prefix + "ssm_conv1d.weight", {DType::kF32, {qkv_width, kConvTaps}}, 0, 0.5F);
    add_bias(prefix + "ssm_dt", kValueHeads);
    add_tensor(prefix + "ssm_a", {DType::kF32, {kValueHeads}}, -0.01F, 0.005F);
    add_tensor(prefix + "ssm_norm.weight", {DType::kF32, {kDeltaSize}}, 1, 0.1F);
    add_matrix(prefix + "ssm_out", spec_.hidden_size, value_width);
  }

  void add_attention(const std::string& prefix) {
    const std::int64_t q_width = spec_.heads * head_size_ * (is_hybrid_ ? 2 : 1);
    const std::int64_t kv_width = kv_heads_ * head_size_;
    if (is_gpt2_ || spec_.fused_qkv) {
      add_projection(prefix + "attn_qkv", q_width + 2 * kv_width, spec_.hidden_size);
    } else {
      add_projection(prefix + "attn_q", q_width, spec_.hidden_size);
      add_projection(prefix + "attn_k", kv_width, spec_.hidden_size);
      add_projection(prefix + "attn_v", kv_width, spec_.hidden_size);
    }
    add_projection(prefix + "attn_output", spec_.hidden_size, spec_.heads * head_size_);
    if (!is_hybrid_) return;
    for (const char* norm : {"attn_q_norm.weight", "attn_k_norm.weight"})
      add_tensor(prefix + norm, {DType::kF32, {head_size_}}, 1, 0.1F);
  }

  bool is_recurrent(std::int64_t layer) const {
    return is_hybrid_ && layer < spec_.layers && (layer + 1) % spec_.period != 0;
  }

  void add_layer(std::int64_t layer) {
    const std::string prefix = fmt::format("blk.{}.", layer);
    add_norm(prefix + "attn_norm");
    is_recurrent(layer) ? add_delta_net(prefix) : add_attention(prefix);
    add_norm(prefix + (is_hybrid_ ? "post_attention_norm" : "ffn_norm"));
    if (!is_gpt2_) add_projection(prefix + "ffn_gate", spec_.ffn_size, spec_.hidden_size);
    add_projection(prefix + "ffn_up", spec_.ffn_size, spec_.hidden_size);
    add_projection(prefix + "ffn_down", spec_.hidden_size, spec_.ffn_size);
  }

  void add_prediction_head() {
    set_count("block_count", spec_.layers + 1);
    set_count("nextn_predict_layers", 1);
    set("rope.dimension_sections", std::vector<std::int32_t>{3, 3, 2, 0});  // llama.cpp needs them.
    add_layer(spec_.layers);
    const std::string prefix = fmt::format("blk.{}.nextn.", spec_.layers);
    add_matrix(prefix + "eh_proj", spec_.hidden_size, 2 * spec_.hidden_size);
    for (const char* norm : {"enorm", "hnorm", "shared_head_norm"}) add_norm(prefix + norm);
  }

  /// The rows of the letters are opposite in pairs, so that some always have positive logits.
  void favour_letters() {
    auto* const rows = reinterpret_cast<float*>(draft_.tensor("output.weight").bytes.data());
    for (std::int64_t i = 0; i < spec_.vocab_size * spec_.hidden_size; ++i) {
      const std::int64_t token = i / spec_.hidden_size;
      const bool is_letter = token >= 'A' && token <= 'H';
      rows[i] = !is_letter ? rows[i] / 16 : token % 2 != 0 ? rows[i] * 8 : -rows[i - spec_.hidden_size];
    }
  }

  const ModelSpec& spec_;
  bool is_gpt2_;
  bool is_hybrid_;
  std::int64_t head_size_;
  std::int64_t kv_heads_;
  ModelDraft draft_;
};

void write_gguf(const std::string& path, const formats::Metadata& metadata,
                std::span<const ModelDraft::Tensor> tensors, std::endian byte_order) {
  std::vector<formats::GgufWriter::Tensor> listed;
  for (const ModelDraft::Tensor& tensor : tensors) listed.push_back({tensor.name, tensor.type});
  formats::GgufWriter writer = must(formats::GgufWriter::create(path, metadata, listed, byte_order));
  for (const ModelDraft::Tensor& tensor : tensors) must(writer.write(tensor.bytes));
  must(writer.commit());
}

}  // namespace

ModelDraft generate_model(const ModelSpec& spec) {
  std::optional<ModelDraft> family = generate_family(spec);
  return family ? *std::move(family) : Generator(spec).generate();
}

ModelDraft::Tensor& ModelDraft::tensor(std::string_view name) {
  for (Tensor& candidate : tensors) {
    if (candidate.name == name) return candidate;
  }
  throw std::invalid_argument("the draft has no tensor " + std::string(name));
}

void ModelDraft::set(const std::string& name, const Shape& shape, std::span<const float> values) {
  const std::span<const std::byte> bytes = std::as_bytes(values);
  Tensor made{name, {DType::kF32, shape}, {bytes.begin(), bytes.end()}};
  erase(made.name);
  tensors.push_back(std::move(made));
}

std::vector<float> ModelDraft::values(std::string_view name) {
  const Tensor& found = tensor(name);
  std::vector<float> all(static_cast<std::size_t>(found.type.shape.element_count()));
  dequantize(found.type.dtype, found.bytes.data(), all);
  return all;
}

void ModelDraft::add_noise(std::uint64_t seed, const std::string& name, const TensorType& type, float mean,
                           float spread) {
  Noise noise(seed, name);
  std::vector<std::byte> bytes(type.bytes());
  if (can_quantize(type.dtype) && info(type.dtype).block_size <= 32) {  // Random blocks take less time.
    std::vector<float> values(static_cast<std::size_t>(type.shape.element_count()));
    for (float& value : values) value = mean + spread * noise.value();
    quantize(type.dtype, values, bytes.data());
  } else if (!block_scales(type.dtype)) {
    conformance::Random random(name + std::to_string(seed));
    bytes = conformance::random_tensor(type, spread, random);
  } else {
    const std::size_t block_bytes = info(type.dtype).block_bytes;
    for (std::size_t start = 0; start < bytes.size(); start += block_bytes) {
      randomize_block(type.dtype, std::span(bytes).subspan(start, block_bytes), spread, noise);
    }
  }
  erase(name);
  tensors.push_back({name, type, std::move(bytes)});
}

void ModelDraft::fill(std::string_view name, const Shape& shape, float value) {
  const std::vector<float> values(static_cast<std::size_t>(shape.element_count()), value);
  const auto bytes = std::as_bytes(std::span(values));
  erase(name);
  tensors.push_back({std::string(name), {DType::kF32, shape}, {bytes.begin(), bytes.end()}});
}

void ModelDraft::erase(std::string_view name) {
  std::erase_if(tensors, [&](const Tensor& candidate) { return candidate.name == name; });
}

std::string ModelDraft::write(const std::string& path, std::endian byte_order) const {
  write_gguf(path, metadata, tensors, byte_order);
  return path;
}

std::vector<std::string> ModelDraft::write_shards(const std::string& prefix, int count) const {
  std::vector<std::string> paths;
  for (int index = 0; index < count; ++index) {
    formats::Metadata keys = index == 0 ? metadata : formats::Metadata();
    keys.set(formats::kShardIndexKey, static_cast<std::uint16_t>(index));
    keys.set(formats::kShardCountKey, static_cast<std::uint16_t>(count));
    keys.set(formats::kShardTensorsKey, static_cast<std::int32_t>(tensors.size()));
    const std::size_t begin = tensors.size() * index / count;
    const std::size_t end = tensors.size() * (index + 1) / count;
    paths.push_back(fmt::format("{}-{:05}-of-{:05}.gguf", prefix, index + 1, count));
    write_gguf(paths.back(), keys, std::span(tensors).subspan(begin, end - begin), std::endian::little);
  }
  return paths;
}

}  // namespace keel::test
