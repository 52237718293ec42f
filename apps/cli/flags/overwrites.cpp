#include "cli/flags/overwrites.h"

#include <algorithm>
#include <filesystem>

#include "base/errors.h"
#include "os/files.h"

namespace keel::cli {
namespace {

namespace fs = std::filesystem;

bool is_same_file(const fs::path& a, const fs::path& b) {
  std::error_code absent;
  return fs::is_regular_file(a, absent) && fs::equivalent(a, b, absent);
}

bool is_part_of_model_folder(std::string_view name) {
  constexpr std::string_view kEndings[] = {".safetensors",   ".index.json", "config.json",
                                           "tokenizer.json", ".jinja",      "tokens_map.json"};
  return std::ranges::any_of(kEndings, [&](std::string_view ending) { return name.ends_with(ending); });
}

/// Whether both names are like model-00002-of-00003.gguf, and differ only in the first number.
bool is_of_same_set(std::string_view a, std::string_view b) {
  constexpr std::size_t kDigits = 5;
  const std::size_t of = a.rfind("-of-");
  return of != std::string_view::npos && of >= kDigits && a.size() == b.size() &&
         a.substr(0, of - kDigits) == b.substr(0, of - kDigits) && a.substr(of) == b.substr(of);
}

bool reads(const fs::path& input, const fs::path& file) {
  if (is_same_file(input, file)) return true;
  const bool is_model_folder = is_folder(input);
  const fs::path folder = is_model_folder ? input : input.parent_path() / ".";
  const Result<std::vector<std::string>> names = list_folder(folder);
  return names.ok() && std::ranges::any_of(*names, [&](const std::string& name) {
           const bool is_read = is_model_folder ? is_part_of_model_folder(name)
                                                : is_of_same_set(input.filename().native(), name);
           return is_read && is_same_file(folder / name, file);
         });
}

/// The cache keeps every download as models--OWNER--NAME/blobs/CHECKSUM.
bool is_in_hub_cache(const std::string& path) {
  const fs::path folder = fs::path(real_path(path)).parent_path();
  return is_same_file(path, path) && folder.filename() == "blobs" &&
         folder.parent_path().filename().native().starts_with("models--");
}

Status would_overwrite(const NamedFile& output, std::string_view what) {
  return error(kInvalid, "{} would overwrite {}. Choose another name than {}.", output.option, what,
               output.path);
}

}  // namespace

Status check_nothing_is_overwritten(std::span<const NamedFile> inputs, std::span<const NamedFile> outputs) {
  for (const NamedFile& output : outputs) {
    for (const NamedFile& input : inputs) {
      if (reads(input.path, output.path))
        return would_overwrite(output,
                               input.option == "--model" ? "the model" : "the input of " + input.option);
    }
    if (is_same_file("/dev/stdin", output.path)) return would_overwrite(output, "standard input");
    if (is_in_hub_cache(output.path)) return would_overwrite(output, "a downloaded model");
    for (const NamedFile& other : outputs) {
      std::error_code ignored;
      const auto place = [&](const NamedFile& file) {
        return fs::weakly_canonical(fs::absolute(file.path, ignored), ignored);
      };
      if (other.option != output.option && place(other) == place(output) &&
          !fs::is_other(output.path, ignored))
        return would_overwrite(output, "the output of " + other.option);
    }
  }
  return {};
}

}  // namespace keel::cli
