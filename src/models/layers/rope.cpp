#include "models/layers/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/errors.h"

namespace keel::models {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
constexpr std::int64_t kMaxRotated = 1 << 16;

/// The unscaled frequencies, which fall geometrically from 1 towards 1 / base.
struct Spectrum {
  double base;
  std::int64_t rotated;

  double frequency(std::int64_t pair) const { return std::pow(base, -2.0 * pair / rotated); }
  /// The pair, as a real number, that turns so many times within `context` positions.
  double pair_with_turns(double turns, double context) const {
    return rotated * std::log(context / (turns * kTurn)) / (2 * std::log(base));
  }
  template <class Function>
  std::vector<float> per_pair(Function function) const {
    std::vector<float> values(static_cast<std::size_t>(rotated / 2));
    for (std::int64_t pair = 0; pair < rotated / 2; ++pair) values[pair] = static_cast<float>(function(pair));
    return values;
  }
};

/// What divides a frequency of which the part `share` is slowed down by `factor`.
double blended_divisor(double share, double factor) {
  share = std::clamp(share, 0.0, 1.0);
  return 1 / (1 - share + share / factor);
}

/// Slows down the pairs that turned seldom in the original context, and leaves the fast ones alone.
struct Yarn {
  double factor;
  double original_context;
  double fast_turns = 32;
  double slow_turns = 1;
  bool whole_pairs = true;

  bool operator==(const Yarn&) const = default;

  double divisor(const Spectrum& spectrum, std::int64_t pair) const {
    double low = spectrum.pair_with_turns(fast_turns, original_context);
    double high = spectrum.pair_with_turns(slow_turns, original_context);
    low = std::max(whole_pairs ? std::floor(low) : low, 0.0);
    high = std::min(whole_pairs ? std::ceil(high) : high, spectrum.rotated - 1.0);
    return blended_divisor((pair - low) / std::max(high - low, 0.001), factor);
  }
  double magnitude(double weight = 1) const { return factor <= 1 ? 1 : 1 + 0.1 * weight * std::log(factor); }
};

double read_base(Settings& settings, std::string_view key, double fallback = kDefaultRopeBase) {
  const double base = settings.positive(key, fallback);
  settings.require(base > 1, key, "must be above 1");
  return base;
}

void import_llama3(Settings& config, const Spectrum& spectrum, double original_context, ImportedConfig& out) {
  const double factor = config.positive("rope_parameters.factor", 8);
  const double low = config.positive("rope_parameters.low_freq_factor", 1);
  const double high = config.positive("rope_parameters.high_freq_factor", 4);
  config.require(high >= low, "rope_parameters.high_freq_factor", "must not be below low_freq_factor");
  out.tensors[kRopeFactors] = spectrum.per_pair([&](std::int64_t pair) {
    const double turns = original_context * spectrum.frequency(pair) / kTurn;
    return turns <= low ? factor : turns >= high ? 1 : blended_divisor((high - turns) / (high - low), factor);
  });
}

void import_yarn(Settings& config, const Spectrum& spectrum, const Yarn& usual, ImportedConfig& out) {
  Yarn yarn = usual;
  yarn.fast_turns = config.positive("rope_parameters.beta_fast", usual.fast_turns);
  yarn.slow_turns = config.positive("rope_parameters.beta_slow", usual.slow_turns);
  yarn.whole_pairs = config.flag("rope_parameters.truncate", true);
  const double weight = config.nonzero("rope_parameters.mscale", 0);
  const double divisor_weight = config.nonzero("rope_parameters.mscale_all_dim", 0);
  const bool weighted = weight != 0 && divisor_weight != 0;
  const float magnitude =
      config.positive("rope_parameters.attention_factor",
                      weighted ? yarn.magnitude(weight) / yarn.magnitude(divisor_weight) : yarn.magnitude());
  const bool has_usual_magnitude = magnitude == static_cast<float>(usual.magnitude());
  if (out.takes_rope_factors && (yarn != usual || !has_usual_magnitude)) {
    out.tensors[kRopeFactors] =
        spectrum.per_pair([&](std::int64_t pair) { return yarn.divisor(spectrum, pair); });
    out.set("rope.scaling.attn_factor", magnitude);
    return;
  }
  out.set("rope.scaling.type", "yarn");
  out.set("rope.scaling.factor", static_cast<float>(yarn.factor));
  out.set_count("rope.scaling.original_context_length", static_cast<std::int64_t>(yarn.original_context));
  if (!has_usual_magnitude)
    out.set("rope.scaling.attn_factor", static_cast<float>(magnitude / usual.magnitude()));
  if (yarn == usual) return;
  out.set("rope.scaling.yarn_beta_fast", static_cast<float>(yarn.fast_turns));
  out.set("rope.scaling.yarn_beta_slow", static_cast<float>(yarn.slow_turns));
  out.set("rope.scaling.yarn_truncate", yarn.whole_pairs);
}

void import_longrope(Settings& config, std::int64_t pairs, double factor, double original_context,
                     ImportedConfig& out) {
  out.tensors[kShortRopeFactors] = config.positives("rope_parameters.short_factor", pairs);
  out.tensors[kLongRopeFactors] = config.positives("rope_parameters.long_factor", pairs);
  const double usual = factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(original_context));
  out.set("rope.scaling.attn_factor", config.positive("rope_parameters.attention_factor", usual));
  out.set_count("rope.scaling.original_context_length", static_cast<std::int64_t>(original_context));
}

}  // namespace

Rope read_rope(Settings& keys, std::int64_t head_size, std::int64_t context_length,
               const RopeDefaults& defaults) {
  const Spectrum spectrum{read_base(keys, "rope.freq_base", defaults.base),
                          keys.count("rope.dimension_count", head_size)};
  keys.require(spectrum.rotated % 2 == 0 && spectrum.rotated <= head_size, "rope.dimension_count",
               fmt::format("RoPE needs an even number of values, at most the head size, {}", head_size));
  const std::string_view type = keys.text("rope.scaling.type", "linear");
  keys.refuse(type != "none" && type != "linear" && type != "yarn" && type != "longrope", "rope.scaling.type",
              "that RoPE scaling");
  const std::string_view factor_key =
      keys.has("rope.scaling.factor") ? "rope.scaling.factor" : "rope.scale_linear";
  const double factor = type == "none" || type == "longrope" ? 1 : keys.nonzero(factor_key, 1);
  keys.require(factor > 0, factor_key, "must be above 0");
  Rope rope{.magnitude = keys.positive("rope.scaling.attn_factor", 1),
            .pairing = defaults.pairing,
            .short_context = keys.count_or("rope.scaling.original_context_length", context_length)};
  if (!keys.status().ok()) return rope;

  if (type != "yarn") {
    rope.frequencies =
        spectrum.per_pair([&](std::int64_t pair) { return spectrum.frequency(pair) / factor; });
    return rope;
  }
  Yarn yarn{factor, static_cast<double>(rope.short_context)};
  rope.yarn_log = static_cast<float>(std::log(std::max(factor, 1.0)));
  yarn.whole_pairs = keys.flag("rope.scaling.yarn_truncate", defaults.yarn_truncates);
  yarn.fast_turns = keys.positive("rope.scaling.yarn_beta_fast", yarn.fast_turns);
  yarn.slow_turns = keys.positive("rope.scaling.yarn_beta_slow", yarn.slow_turns);
  constexpr InertKey kVariants[] = {{"rope.scaling.yarn_log_multiplier", "0", "that variant of YaRN"},
                                    {"rope.scaling.yarn_ext_factor", "-1 1", "that variant of YaRN"}};
  keys.refuse_unless_inert(kVariants);
  // Converters put two fields under this key. transformers' `attention_factor` replaces the magnitude. vLLM's
  // `attn_factor`, which models set to the magnitude's inverse, has no effect in transformers or llama.cpp.
  const double stated = keys.positive("rope.scaling.yarn_attn_factor", yarn.magnitude());
  rope.magnitude *=
      static_cast<float>(std::abs(stated * yarn.magnitude() - 1) < 1e-3 ? yarn.magnitude() : stated);
  rope.frequencies = spectrum.per_pair(
      [&](std::int64_t pair) { return spectrum.frequency(pair) / yarn.divisor(spectrum, pair); });
  return rope;
}

Rope read_plain_rope(Settings& keys, std::string_view base_key, std::int64_t pairs) {
  const Spectrum spectrum{read_base(keys, base_key), 2 * pairs};
  return {.frequencies = spectrum.per_pair([&](std::int64_t pair) { return spectrum.frequency(pair); }),
          .pairing = RopePairing::kHalves};
}

void import_rope(Settings& config, std::int64_t head_size, std::int64_t context_length, ImportedConfig& out) {
  // Older configs have these keys at the top level, or under another name.
  const auto either = [&](std::string_view first, std::string_view second) {
    return config.has(first) ? first : second;
  };
  const std::string_view partial_key =
      either("rope_parameters.partial_rotary_factor", "partial_rotary_factor");
  const float share = config.positive(partial_key, 1);
  config.refuse(share != 1 && !out.rotates_partly, partial_key, "partial rotation for this architecture");
  config.require(share <= 1, partial_key, "must be at most 1");
  const auto rotated = static_cast<std::int64_t>(static_cast<float>(head_size) * std::min(share, 1.0F));
  const Spectrum spectrum{read_base(config, either("rope_parameters.rope_theta", "rope_theta")), rotated};
  config.require(rotated % 2 == 0 && rotated <= kMaxRotated, "head_dim",
                 fmt::format("RoPE needs an even head size of at most {}, not {}", kMaxRotated, rotated));
  const std::string_view type_key = either("rope_parameters.rope_type", "rope_parameters.type");
  const std::string_view type = config.text(type_key, "default");
  const auto original_context = static_cast<double>(config.count(
      either("original_max_position_embeddings", "rope_parameters.original_max_position_embeddings"),
      context_length));
  if (!config.status().ok()) return;

  out.set_count("rope.dimension_count", rotated);
  out.set("rope.freq_base", static_cast<float>(spectrum.base));
  const auto stretch = [&] {
    return config.positive("rope_parameters.factor", context_length / original_context);
  };
  if (type == "linear") {
    out.set("rope.scaling.type", "linear");
    out.set("rope.scaling.factor", config.positive("rope_parameters.factor"));
  } else if (type == "llama3") {
    import_llama3(config, spectrum, original_context, out);
  } else if (type == "longrope" || type == "su" ||
             (type == "yarn" && config.has("rope_parameters.long_factor"))) {
    import_longrope(config, rotated / 2, stretch(), original_context, out);
  } else if (type == "yarn") {
    import_yarn(config, spectrum, {stretch(), original_context}, out);
  } else {
    config.refuse(type != "default", type_key, "that RoPE scaling");
  }
}

}  // namespace keel::models
