#include "backends/hostile/settings.h"

#include <array>
#include <limits>

#include "base/errors.h"
#include "base/strings.h"
#include "graph/mixers.h"
#include "keel/device/host_storage.h"

namespace keel::hostile {
namespace {

constexpr std::uint64_t kAny = std::numeric_limits<std::uint64_t>::max();

struct Option {
  std::string_view name;
  std::uint64_t Settings::*field;
  std::uint64_t most;
};

constexpr std::array<Option, 5> kOptions = {{{"seed", &Settings::seed, kAny},
                                             {"decline", &Settings::decline, 100},
                                             {"delay", &Settings::delay, 1'000'000},
                                             {"fail_allocation", &Settings::fail_allocation, kAny},
                                             {"fail_command", &Settings::fail_command, kAny}}};

// MurmurHash3's finaliser.
std::uint64_t mix(std::uint64_t bits) {
  bits = (bits ^ bits >> 33) * 0xFF51AFD7ED558CCD;
  bits = (bits ^ bits >> 33) * 0xC4CEB9FE1A85EC53;
  return bits ^ bits >> 33;
}

}  // namespace

Result<Settings> Settings::parse(const DeviceSpec& spec) {
  std::array<std::string_view, kOptions.size()> names;
  for (std::size_t i = 0; i < names.size(); ++i) names[i] = kOptions[i].name;
  KEEL_TRY(backend::check_sole_device(spec, names));

  Settings settings;
  for (const Option& option : kOptions) {
    const std::string* text = spec.option(option.name);
    if (text == nullptr) continue;
    const std::optional<std::uint64_t> value = parse_number<std::uint64_t>(*text);
    if (!value || *value > option.most) {
      return error(StatusCode::kInvalidArgument, "{} must be from 0 to {}, not '{}'", option.name,
                   option.most, printable(*text));
    }
    settings.*option.field = *value;
  }
  return settings;
}

std::uint64_t Settings::draw(Choice choice, std::uint64_t subject, std::uint64_t bound) const {
  return mix(mix(mix(seed) + static_cast<std::uint64_t>(choice) + 1) + subject) % bound;
}

bool Settings::declines(const Graph& graph, const Node& node) const {
  if (!is_computation(node.op)) return false;
  const std::size_t typed_operand = node.op == Op::kMatMul || is_attention(node.op) ? 1 : 0;
  const DType dtype = graph[node.inputs[typed_operand]].type.dtype;
  const std::uint64_t kind = static_cast<std::uint64_t>(node.op) << 16 | static_cast<std::uint64_t>(dtype);
  return draw(Choice::kDecline, kind, 100) < decline;
}

}  // namespace keel::hostile
