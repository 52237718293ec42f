#include "models/rotation.h"

#include <algorithm>

#include "models/settings.h"

namespace keel::models {
namespace {

constexpr std::string_view kRotationPrefix = "prism.hadamard.";

void read_signs(Settings& keys, const formats::Metadata& metadata, Rotation& rotation) {
  const Result<std::vector<float>> values = metadata.reals(std::string(kRotationPrefix) + "sign_values");
  const auto is_sign = [](float value) { return value == 1 || value == -1; };
  keys.require(values.ok() && std::ranges::all_of(*values, is_sign), "sign_values",
               "must be a list of 1 and -1");
  if (!keys.status().ok()) return;
  std::span<const float> rest = *values;
  for (const std::int64_t width : keys.integers("sign_widths")) {
    const auto taken = std::min(static_cast<std::size_t>(width), rest.size());
    const bool is_new =
        rotation.signs.try_emplace(width, rest.begin(), rest.begin() + std::ssize(rest.first(taken))).second;
    keys.require(is_new && std::cmp_equal(taken, width), "sign_widths",
                 "must be distinct, and add up to the signs");
    rest = rest.subspan(taken);
  }
  keys.require(rest.empty() && !rotation.signs.empty(), "sign_widths", "must add up to the signs");
}

}  // namespace

Result<std::optional<Rotation>> read_rotation(const formats::Metadata& metadata) {
  const auto is_of_rotation = [](const formats::Metadata::Entry& entry) {
    return entry.key.starts_with(kRotationPrefix);
  };
  if (std::ranges::none_of(metadata.entries(), is_of_rotation)) return std::optional<Rotation>();

  Settings keys(metadata, std::string(kRotationPrefix));
  const std::int64_t version = keys.count("version");
  keys.refuse(version > 2, "version", "that version of the Hadamard rotation");
  const bool is_tied = keys.flag("tied_output", false);
  keys.require(is_tied == (version == 2), "version", "must be 2 with a tied output, and otherwise 1");
  keys.refuse(keys.text("transform", "") != "normalized-sylvester-walsh-hadamard", "transform",
              "that transform");
  keys.refuse(keys.text("axis", "") != "input-last-dimension", "axis", "a rotation along that axis");

  Rotation rotation{.size = static_cast<std::int32_t>(keys.count("block_size")),
                    .groups_heads = keys.flag("gdn_v_grouped", false)};
  keys.require((rotation.size & (rotation.size - 1)) == 0, "block_size", "must be a power of two");
  for (const std::string& name : keys.texts("weight_names")) rotation.matrices.insert(name);
  keys.require(!rotation.matrices.empty(), "weight_names", "must name the rotated matrices");
  for (const std::string& name : keys.texts("inverse_weight_names")) {
    keys.refuse(name != "token_embd.weight", "inverse_weight_names", "a rotation of that table");
    rotation.has_embedding = true;
  }
  keys.require(!is_tied || rotation.has_embedding, "tied_output", "needs a rotated embedding");
  if (is_tied) rotation.matrices.insert("token_embd.weight");

  const std::string_view sign_mode = keys.text("sign_mode", "");
  keys.refuse(sign_mode != "identity" && sign_mode != "explicit", "sign_mode", "those signs");
  if (sign_mode == "explicit") read_signs(keys, metadata, rotation);
  constexpr InertKey kSigns[] = {{"sign_values", "", ""}, {"sign_widths", "", ""}};
  keys.refuse_unread("", kSigns);
  KEEL_TRY(keys.status());
  return std::optional(std::move(rotation));
}

}  // namespace keel::models
