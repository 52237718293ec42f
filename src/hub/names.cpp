#include "hub/names.h"

#include <algorithm>

#include "base/errors.h"
#include "base/strings.h"

namespace keel::hub {
namespace {

bool is_id_letter(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
         (letter >= '0' && letter <= '9') || letter == '_' || letter == '-';
}

bool is_name_letter(char letter) { return is_id_letter(letter) || letter == '.'; }

/// The hub's rule. It keeps "--" for the cache, where it stands for the slash.
bool is_repository_part(std::string_view part) {
  constexpr std::size_t kMaxLength = 96;
  return !part.empty() && part.size() <= kMaxLength && std::ranges::all_of(part, is_name_letter) &&
         !part.starts_with('.') && part.find("--") == std::string_view::npos &&
         part.find("..") == std::string_view::npos;
}

}  // namespace

Result<ModelName> parse_model_name(std::string_view text) {
  text = trim(text);
  const std::size_t colon = text.find(':');
  const bool has_quant = colon != std::string_view::npos;
  ModelName name{std::string(text.substr(0, colon)), has_quant ? std::string(text.substr(colon + 1)) : ""};
  if (const std::size_t at = name.repository.find('@'); at != std::string::npos) {
    name.revision = name.repository.substr(at + 1);
    name.repository.resize(at);
  }
  const std::vector<std::string_view> parts = split(name.repository, '/');
  if (parts.size() > 2 || !is_safe_path(name.revision) || !std::ranges::all_of(parts, is_repository_part) ||
      (has_quant && !is_safe_path(name.quant))) {
    return error(StatusCode::kInvalidArgument,
                 "'{}' is not the name of a model on the hub. Write OWNER/NAME[@REVISION][:QUANT], not a URL "
                 "or a path.",
                 printable(text));
  }
  if (name.quant == "latest") name.quant.clear();  // llama.cpp's spelling of the default.
  return name;
}

bool is_safe_path(std::string_view path) {
  constexpr std::size_t kMaxLength = 1024;
  const auto is_forbidden = [](char letter) {
    return static_cast<unsigned char>(letter) < ' ' || letter == '\x7F' || letter == '\\';
  };
  const auto is_special = [](std::string_view part) { return part.empty() || part == "." || part == ".."; };
  return path.size() <= kMaxLength && std::ranges::none_of(path, is_forbidden) &&
         std::ranges::none_of(split(path, '/'), is_special);
}

bool is_safe_id(std::string_view id) {
  constexpr std::size_t kMaxLength = 128;
  return !id.empty() && id.size() <= kMaxLength && std::ranges::all_of(id, is_id_letter);
}

std::string encode_path(std::string_view path, bool one_segment) {
  std::string out;
  for (const char letter : path) {
    if (is_name_letter(letter) || (letter == '/' && !one_segment)) {
      out += letter;
    } else {
      out += fmt::format("%{:02X}", static_cast<unsigned char>(letter));
    }
  }
  return out;
}

}  // namespace keel::hub
