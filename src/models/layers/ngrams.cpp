#include "models/layers/ngrams.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "models/layers/convolution.h"
#include "models/layers/norms.h"
#include "models/layers/row_table.h"
#include "models/layers/streams.h"

namespace keel::models {
namespace {

constexpr std::string_view kNgramTable = "per_layer_token_embd.weight";
constexpr std::int64_t kLongestNgram = kTokenHistory + 1;
constexpr std::int64_t kMostHeadsPerNgram = 64;

void hash_ngrams(const NgramSpec& spec, const BatchView& batch, std::int64_t token,
                 std::span<std::int64_t> rows) {
  const std::size_t heads_per_ngram = spec.heads.size() / (spec.multipliers.size() - 1);
  const std::int32_t* previous = batch.inputs[Input::kPreviousTokens] + token * kTokenHistory;
  std::uint64_t hash = static_cast<std::uint64_t>(batch.inputs[Input::kTokens][token]) * spec.multipliers[0];
  bool has_ended = false;
  for (std::size_t back = 1, head = 0; back < spec.multipliers.size(); ++back) {
    has_ended = has_ended || previous[back - 1] < 0 || previous[back - 1] == spec.end_token;
    hash ^=
        static_cast<std::uint64_t>(has_ended ? spec.end_token : previous[back - 1]) * spec.multipliers[back];
    for (; head < back * heads_per_ngram; ++head)
      rows[head] = spec.heads[head].first_row +
                   static_cast<std::int64_t>(hash % static_cast<std::uint64_t>(spec.heads[head].rows));
  }
}

/// Odd numbers from SplitMix64, small enough that no product with a token overflows.
std::vector<std::uint64_t> seeded_multipliers(std::uint64_t seed, std::int64_t count,
                                              std::int64_t vocab_size) {
  constexpr std::uint64_t kGamma = 0x9E3779B97F4A7C15;
  std::vector<std::uint64_t> multipliers;
  for (std::uint64_t state = seed + 2 * kGamma; std::ssize(multipliers) < count; state += kGamma) {
    std::uint64_t mixed = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9;
    mixed = (mixed ^ (mixed >> 27)) * 0x94D049BB133111EB;
    multipliers.push_back(
        2 * ((mixed ^ (mixed >> 31)) % static_cast<std::uint64_t>(INT64_MAX / vocab_size / 2)) + 1);
  }
  return multipliers;
}

std::uint64_t next_prime(std::uint64_t number) {
  number = std::max<std::uint64_t>(number, 2);
  for (std::uint64_t divisor = 2; divisor * divisor <= number; ++divisor) {
    if (number % divisor != 0) continue;
    ++number;
    divisor = 1;
  }
  return number;
}

}  // namespace

std::optional<NgramSpec> read_ngrams(Settings& keys, std::size_t layers) {
  const std::vector<std::int64_t> places = keys.integers("ple.layers", static_cast<std::int64_t>(layers) - 1);
  if (places.empty()) return std::nullopt;
  keys.refuse(places.size() > 1, "ple.layers", "several tables of n-grams");
  const std::int64_t longest = keys.count_up_to("ple.ngram_size", kLongestNgram);
  keys.require(longest >= 2, "ple.ngram_size", "must be at least 2");
  const std::int64_t heads = (longest - 1) * keys.count_up_to("ple.heads_per_ngram", kMostHeadsPerNgram);
  const auto list = [&](std::string_view key, std::int64_t size, std::int64_t most) {
    std::vector<std::int64_t> numbers = keys.integers(key, most);
    keys.require(std::ssize(numbers) == size, key, fmt::format("must hold {} numbers", size));
    numbers.resize(static_cast<std::size_t>(size));
    return numbers;
  };
  const std::vector<std::int64_t> multipliers = list("ple.layer_multipliers", longest, INT64_MAX);
  const std::vector<std::int64_t> offsets = list("ple.head_offsets", heads, INT64_MAX / 2);
  const std::vector<std::int64_t> sizes = list("ple.head_vocab_sizes", heads, INT64_MAX / 2);
  keys.require(std::ranges::count(sizes, 0) == 0, "ple.head_vocab_sizes", "must not hold 0");
  NgramSpec spec{.layer = static_cast<std::size_t>(places[0]),
                 .multipliers = {multipliers.begin(), multipliers.end()},
                 .row_size = keys.count("embedding_length_per_layer_input"),
                 .conv_taps = read_conv_taps(keys, "ple.conv_kernel"),
                 .end_token = list("ple.eos_token_id", 1, INT32_MAX)[0]};
  for (std::int64_t head = 0; head < heads; ++head) spec.heads.push_back({offsets[head], sizes[head]});
  return spec;
}

void import_ngrams(Settings& config, ImportedConfig& out) {
  const std::vector<std::int64_t> places = config.integers("ple_layer_ids");
  if (places.empty()) return;
  config.refuse(places.size() > 1, "ple_layer_ids", "several tables of n-grams");
  config.require(places[0] > 0, "ple_layer_ids", "must count the layers from 1");
  const std::int64_t longest = config.count_up_to("ngram_size", kLongestNgram, 3);
  const std::int64_t heads_per_ngram = config.count_up_to("heads_per_ngram", kMostHeadsPerNgram, 8);
  const std::int64_t heads = (longest - 1) * heads_per_ngram;
  const std::int64_t width = config.count("ple_embed_dim", config.count("hidden_size"));
  config.require(heads > 0 && width % heads == 0, "ple_embed_dim",
                 "must be a multiple of the heads of all n-grams");
  const std::vector<std::int64_t> ends = config.integers("eos_token_id");
  config.require(!ends.empty(), "eos_token_id", "a table of n-grams needs it");
  const std::vector<std::int64_t> seed = config.integers("seed", INT64_MAX);
  std::uint64_t size = config.count("ngram_vocab_size_base", 20'000'000);
  if (!config.status().ok()) return;

  out.set_counts("ple.layers", 1, [&](std::int64_t /*entry*/) { return places[0] - 1; });
  out.set_count("ple.ngram_size", longest);
  out.set_count("ple.heads_per_ngram", heads_per_ngram);
  out.set_count("ple.conv_kernel", config.count("ple_conv_kernel_size", 4));
  out.set_count("ple.eos_token_id", ends[0]);
  out.set_count("embedding_length_per_layer_input", width / heads);
  // A folder usually has the constants of the hash among its tensors too, and those then replace these.
  std::vector<std::uint64_t> offsets;
  std::vector<std::uint64_t> sizes;
  for (std::uint64_t offset = 0; std::ssize(sizes) < heads; offset += size++) {
    offsets.push_back(offset);
    sizes.push_back(size = next_prime(size));
  }
  out.set("ple.layer_multipliers",
          seeded_multipliers(seed.empty() ? 1234 : seed[0], longest, config.count("vocab_size")));
  out.set("ple.head_offsets", offsets);
  out.set("ple.head_vocab_sizes", sizes);
}

Value embed_ngrams(ModelBuilder& b, const NgramSpec& spec) {
  // The table may be padded.
  const formats::TensorInfo* stored = b.file().find(kNgramTable);
  std::int64_t rows = stored != nullptr ? stored->shape[0] : 0;
  for (const NgramSpec::Head& head : spec.heads) rows = std::max(rows, head.first_row + head.rows);
  return rows_from_file(b, b.claim_tensor(kNgramTable, {rows, spec.row_size}), std::ssize(spec.heads),
                        [spec](const BatchView& batch, std::int64_t token, std::span<std::int64_t> chosen) {
                          hash_ngrams(spec, batch, token, chosen);
                        });
}

Value add_ngrams(ModelBuilder& b, const NgramSpec& spec, Value streams, Value embedded) {
  GraphBuilder& graph = b.graph();
  const Shape shape = b.shape(streams);
  const std::int64_t size = b.spec().hidden_size;
  const std::int64_t width = b.spec().streams.count * size;
  const Value keys = graph.reshape(b.multiply(embedded, "ple_key", width), shape);
  const Value value = b.multiply(embedded, "ple_value", size);
  const Value queries = grouped_rms_norm(b, streams, "ple_norm_query");
  const Value products = graph.mul(grouped_rms_norm(b, keys, "ple_norm_key"), queries);
  const Value matches =
      graph.matmul(products, b.constant({1, size}, 1 / std::sqrt(static_cast<float>(size))));
  const Value gates = graph.unary(graph.unary(matches, Unary::kSignedSqrt), Unary::kSigmoid);
  const Value gated = b.named(graph.mul(repeat_in_streams(b, value), gates), "ple_gated");
  Convolution convolution(b, "ple_conv1d", width, spec.conv_taps, std::ssize(spec.multipliers));
  const Value convolved = convolution.apply(grouped_rms_norm(b, gated, "ple_norm_conv"), "ple_conv");
  return b.named(graph.add(graph.add(graph.activate(convolved, Activation::kSilu), gated), streams),
                 "ple_out");
}

}  // namespace keel::models
