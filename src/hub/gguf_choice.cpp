#include "hub/gguf_choice.h"

#include <algorithm>
#include <array>
#include <optional>

#include "base/errors.h"
#include "base/strings.h"

namespace keel::hub {
namespace {

constexpr std::string_view kSeparators = "-./";

std::string_view file_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

/// The name of a file that is one of a set: PREFIX-00002-of-00003.gguf.
struct ShardName {
  std::string_view prefix;
  unsigned count = 0;

  static std::optional<ShardName> parse(std::string_view path) {
    constexpr std::string_view kPattern = "-#####-of-#####.gguf";
    if (path.size() < kPattern.size()) return std::nullopt;
    const std::string_view suffix = path.substr(path.size() - kPattern.size());
    const auto fits = [](char letter, char wanted) {
      return wanted == '#' ? letter >= '0' && letter <= '9' : letter == wanted;
    };
    if (!std::ranges::equal(suffix, kPattern, fits)) return std::nullopt;
    const unsigned count = parse_number<unsigned>(suffix.substr(kPattern.find("of-") + 3, 5)).value_or(0);
    if (count == 0) return std::nullopt;
    return ShardName{path.substr(0, path.size() - suffix.size()), count};
  }

  std::string path_of(unsigned index) const {
    return fmt::format("{}-{:05}-of-{:05}.gguf", prefix, index + 1, count);
  }
};

/// The last word of the path that looks like Q4_K_M, IQ2_XS or bf16; empty if none does.
std::string_view quant_label(std::string_view path) {
  constexpr std::array<std::string_view, 8> kPrefixes = {"q", "iq", "tq", "f", "bf", "fp", "mxfp", "nvfp"};
  std::string_view label;
  while (!path.empty()) {
    const std::string_view word = path.substr(0, path.find_first_of(kSeparators));
    const std::size_t digit = word.find_first_of("0123456789");
    const std::string letters = ascii_lower(word.substr(0, digit));
    const bool is_label = digit != std::string_view::npos && std::ranges::count(kPrefixes, letters) > 0;
    if (is_label) label = word;
    // A label has underscores in it, and may also follow one.
    const std::size_t used = is_label ? word.size() : std::min(word.find('_'), word.size());
    path.remove_prefix(std::min(used + 1, path.size()));
  }
  return label;
}

/// Only whole words count: F16 is not in BF16, nor Q4_K in Q4_K_M.
bool mentions(std::string_view path, std::string_view quant) {
  const std::string text = "/" + ascii_lower(path) + "/";
  const std::string word = ascii_lower(quant);
  const auto separates = [](char letter) { return kSeparators.find(letter) != std::string_view::npos; };
  for (std::size_t at = 0; (at = text.find(word, at + 1)) != std::string::npos;) {
    if ((separates(text[at - 1]) || text[at - 1] == '_') && separates(text[at + word.size()])) return true;
  }
  return false;
}

/// Whether the file holds a small model that drafts tokens for the real one. A whole model with such layers
/// has "MTP" in its name in capitals.
bool is_draft(std::string_view path) {
  const std::string words = "/" + std::string(path);
  for (const std::string_view kind : {"mtp", "eagle3", "dflash", "dspark"}) {
    if (ascii_lower(words).find(fmt::format("/{}/", kind)) != std::string::npos) return true;
    if (ascii_lower(file_name(path)).starts_with(fmt::format("{}-", kind))) return true;
    if (file_name(path).find(fmt::format("{}-", kind)) != std::string_view::npos) return true;
    if (kind != "mtp" && mentions(file_name(path), kind)) return true;
  }
  return false;
}

/// Lower is better as a default: close to 4 bits but not below, then whole weights, and the coarsest last.
std::size_t rank_as_default(std::string_view path) {
  constexpr std::array<unsigned, 9> kBitsInOrder = {4, 5, 6, 8, 16, 32, 3, 2, 1};
  std::string_view label = quant_label(path);
  label.remove_prefix(std::min(label.find_first_of("0123456789"), label.size()));
  const auto bits = parse_number<unsigned>(label.substr(0, label.find_first_not_of("0123456789")));
  return static_cast<std::size_t>(std::ranges::find(kBitsInOrder, bits.value_or(16)) - kBitsInOrder.begin());
}

Result<std::vector<std::string>> with_shards(const std::string& model, const std::set<std::string>& files) {
  const auto shard = ShardName::parse(model);
  if (!shard) return std::vector{model};
  std::vector<std::string> shards;
  for (unsigned index = 0; index < shard->count; ++index) {
    if (!files.contains(shards.emplace_back(shard->path_of(index)))) {
      return error(StatusCode::kNotFound, "the shard {} is missing from the repository", shards.back());
    }
  }
  return shards;
}

Status absent_quant(const std::set<std::string>& models, std::string_view quant) {
  if (models.empty()) {
    return error(StatusCode::kNotFound,
                 "the repository has no GGUF model, so it has no {0}. Leave out ':{0}', or name a repository "
                 "of GGUF files.",
                 quant);
  }
  constexpr std::size_t kMaxListed = 64;
  std::set<std::string_view> offers;
  for (const std::string& model : models) {
    const std::string_view label = quant_label(model);
    if (offers.size() < kMaxListed) offers.insert(label.empty() ? model : label);
  }
  return error(StatusCode::kNotFound, "the repository has no {}. Choose one of: {}", quant,
               join(offers, ", "));
}

}  // namespace

bool is_gguf_model(std::string_view path) {
  const std::string name = ascii_lower(file_name(path));
  const auto has = [&](std::string_view word) { return name.find(word) != std::string::npos; };
  // Some models have "imatrix" in their name, to say how they were quantized.
  return name.ends_with(".gguf") && !has("mmproj") && !is_draft(path) &&
         !(has("imatrix") && quant_label(name).empty());
}

std::set<std::string> gguf_models_among(const std::set<std::string>& files) {
  std::set<std::string> models;
  for (const std::string& file : files) {
    if (!is_gguf_model(file)) continue;
    const auto shard = ShardName::parse(file);
    models.insert(shard ? shard->path_of(0) : file);
  }
  return models;
}

std::string_view gguf_stem(std::string_view path) {
  const auto shard = ShardName::parse(path);
  return shard ? shard->prefix : path.substr(0, path.rfind('.'));
}

std::string quant_of(const std::set<std::string>& files, const std::string& model) {
  const std::string_view label = quant_label(model);
  const auto chosen = choose_gguf(files, label);
  return !label.empty() && chosen.ok() && chosen->front() == model ? std::string(label) : model;
}

Result<std::vector<std::string>> choose_gguf(const std::set<std::string>& files, std::string_view quant) {
  if (quant.ends_with(".gguf") && files.contains(std::string(quant)) && !ShardName::parse(quant))
    return std::vector{std::string(quant)};
  // Of the files with one label, the plain one has the shortest name: a variant such as UD-Q4_K_M adds to it.
  const std::set<std::string> sorted = gguf_models_among(files);
  std::vector<std::string> models(sorted.begin(), sorted.end());
  std::ranges::sort(models, {}, [](std::string_view model) {
    return std::pair(file_name(gguf_stem(model)).size(), model);
  });
  using Quants = std::vector<std::string_view>;
  for (const std::string_view wanted : quant.empty() ? Quants{"Q4_K_M", "Q8_0", "Q4_0"} : Quants{quant}) {
    // A name such as m-F16-Q8_0.gguf mentions its source too, so its own label counts first.
    auto found = std::ranges::find(models, ascii_lower(wanted),
                                   [](const std::string& model) { return ascii_lower(quant_label(model)); });
    if (found == models.end()) {
      found = std::ranges::find_if(models, [&](const std::string& model) { return mentions(model, wanted); });
    }
    if (found != models.end()) return with_shards(*found, files);
  }
  if (quant.empty() && !models.empty())
    return with_shards(std::ranges::min(models, {}, rank_as_default), files);
  return absent_quant(sorted, quant);
}

}  // namespace keel::hub
