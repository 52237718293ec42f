#include <algorithm>
#include <cmath>
#include <numbers>

#include "rpc/ggml/translator.h"

namespace keel::worker::ggml {
namespace {

enum Mode : std::uint8_t { kAdjacent = 0, kHalves = 2, kSections = 8, kInterleavedSections = 40 };

/// The angle of each pair for a position of 1, as YaRN defines it.
struct Frequencies {
  std::int64_t pairs;
  float original_context;
  float base;
  float interpolation;
  float extrapolation;
  float fast_turns;
  float slow_turns;
  bool rounds_bounds;

  /// The pair that turns this often in the original context.
  float pair_with(float turns) const {
    return static_cast<float>(pairs) * std::log(original_context / (turns * 2 * std::numbers::pi_v<float>)) /
           std::log(base);
  }

  float of(std::int64_t pair) const {
    const double plain = std::pow(double{base}, -static_cast<double>(pair) / static_cast<double>(pairs));
    if (extrapolation == 0) return static_cast<float>(plain * interpolation);
    const float first = pair_with(fast_turns);
    const float last = pair_with(slow_turns);
    const float low = std::fmax(rounds_bounds ? std::floor(first) : first, 0.0F);
    const float high = std::fmin(rounds_bounds ? std::ceil(last) : last, static_cast<float>(2 * pairs - 1));
    const float ramp =
        std::clamp((static_cast<float>(pair) - low) / std::fmax(high - low, 0.001F), 0.0F, 1.0F);
    const float kept = (1 - ramp) * extrapolation;
    return static_cast<float>(plain * (interpolation * (1 - kept) + kept));
  }
};

/// In multimodal RoPE a token has four positions, and each pair turns by one of them.
struct Sections {
  std::uint32_t mode;
  Sizes sizes;

  std::int64_t count() const { return mode == kSections || mode == kInterleavedSections ? 4 : 1; }
  std::int64_t total() const { return sizes[0] + sizes[1] + sizes[2] + sizes[3]; }

  std::int64_t of(std::int64_t pair) const {
    if (count() == 1) return 0;
    std::int64_t place = pair % total();
    if (mode == kInterleavedSections) return place / 3 < sizes[place % 3] ? place % 3 : 3;
    std::int64_t section = 0;
    while (place >= sizes[section]) place -= sizes[section++];
    return section;
  }
};

/// The pairs of other sections get a frequency of 0, which leaves them as they are.
Result<Value> frequencies_input(Translator& t, const Frequencies& frequencies, const Sections& sections,
                                std::int64_t section) {
  std::string key(reinterpret_cast<const char*>(t.step->parameters.data()), sizeof t.step->parameters);
  key += std::to_string(section);
  std::optional<Layout> divisors;
  if (t.step->sources[2]) {
    KEEL_ASSIGN(divisors, t.scope.on_host(t.source(2)));
    KEEL_TRY(require_that(divisors->dtype() == DType::kF32 && divisors->sizes[0] >= frequencies.pairs,
                          "there must be an F32 factor for each pair"));
    divisors->sizes = {frequencies.pairs, 1, 1, 1};
    key += key_of(*divisors);
  }
  const auto fill = [=](Memory& memory, std::byte* bytes) {
    if (divisors) KEEL_TRY(memory.read(*divisors, bytes));
    auto* values = reinterpret_cast<float*>(bytes);
    for (std::int64_t pair = 0; pair < frequencies.pairs; ++pair)
      values[pair] = sections.of(pair) == section ? frequencies.of(pair) / (divisors ? values[pair] : 1) : 0;
    return Status();
  };
  return t.scope.input(key, {{DType::kF32, {frequencies.pairs}}, fill, !divisors});
}

/// Rotates the start of each head of x, one section after another.
Result<Value> rotate(Translator& t, Value x, const Sections& sections) {
  const Step& step = *t.step;
  const Frequencies law{
      step.parameters[1] / 2, static_cast<float>(static_cast<std::int32_t>(step.parameters[4])),
      step.real(5),           step.real(6),
      step.real(7),           step.real(9),
      step.real(10),          step.parameters[3] == 0};
  float magnitude = step.real(8) * (law.extrapolation == 0 ? 1 : 1 - 0.1F * std::log(law.interpolation));
  std::array<bool, 4> is_used{};
  for (std::int64_t pair = 0; pair < law.pairs; ++pair) is_used.at(sections.of(pair)) = true;
  for (std::int64_t section = 0; section < sections.count(); ++section) {
    if (!is_used.at(section)) continue;
    Source own = t.source(1);
    own.layout.sizes[0] /= sections.count();
    own.layout.address += section * own.layout.sizes[0] * own.layout.strides[0];
    KEEL_ASSIGN(const Value frequencies, frequencies_input(t, law, sections, section));
    KEEL_ASSIGN(const Value positions, t.scope.read(own, {own.layout.sizes[0]}));
    x = t.b().rope(x, positions, frequencies,
                   sections.mode == kAdjacent ? RopePairing::kAdjacent : RopePairing::kHalves,
                   std::exchange(magnitude, 1.0F));
  }
  return x;
}

}  // namespace

Result<Value> rope(Translator& t) {
  const auto& parameters = t.step->parameters;
  const auto [size, heads, tokens, batches] = t.sizes(0);
  const std::int64_t rotated = parameters[1];
  const std::int64_t skipped = parameters[15];
  const Sections sections{parameters[2], {parameters[11], parameters[12], parameters[13], parameters[14]}};
  KEEL_TRY(accept_only(sections.mode == kAdjacent || sections.mode == kHalves || sections.count() > 1,
                       fmt::format("mode {} of RoPE", sections.mode)));
  KEEL_TRY(require_shapes(t.sizes(0) == t.step->result.sizes && rotated > 0 && rotated % 2 == 0 &&
                          skipped + rotated <= size && t.source(1).layout.dtype() == DType::kI32 &&
                          t.source(1).layout.shape() == Shape{sections.count() * tokens} &&
                          (sections.count() == 1 || sections.total() > 0)));
  // Batches have the same positions, so they count as more heads.
  KEEL_ASSIGN(const Value x,
              t.scope.floats(reordered(t.source(0), {0, 1, 3, 2}), {tokens, batches * heads, size}));
  KEEL_ASSIGN(Value turned,
              rotate(t, skipped > 0 ? t.b().slice(x, 2, skipped, size - skipped) : x, sections));
  if (skipped > 0) turned = t.b().concat(t.b().slice(x, 2, 0, skipped), turned);
  if (batches == 1) return turned;
  return t.permuted(t.b().reshape(turned, {tokens, batches, heads, size}), {1, 0, 2, 3});
}

}  // namespace keel::worker::ggml
