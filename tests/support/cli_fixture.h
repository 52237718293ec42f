#pragma once

#include <cstring>
#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "base/byte_order.h"
#include "base/json.h"
#include "base/strings.h"
#include "os/files.h"
#include "support/model_generator.h"
#include "support/process.h"
#include "support/status_checks.h"

namespace keel::test {

/// The words of `line`, then `more` as they are.
inline Arguments words(std::string_view line, const Arguments& more = {}) {
  const std::vector<std::string_view> pieces = split(line, ' ');
  Arguments arguments(pieces.begin(), pieces.end());
  arguments.insert(arguments.end(), more.begin(), more.end());
  return arguments;
}

inline std::string contents_of(const std::string& path) { return must(read_file(path, 1 << 28)); }

/// Of a .npy file.
inline std::vector<float> values_in(const std::string& path) {
  const std::string file = contents_of(path);
  std::vector<float> values;
  for (std::size_t at = file.find('\n', 10) + 1; at < file.size(); at += sizeof(float))
    values.push_back(load<float>(&file[at], std::endian::little));
  return values;
}

inline Json json_of(const Arguments& arguments) {
  return must(Json::parse(output_of(arguments), "the output"));
}

inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string::npos;
}

/// A scratch folder with a tiny model in it.
class CliTest : public ::testing::Test {
 protected:
  /// The words of `line`, with the model after the first, then `more`.
  Arguments on_model(std::string_view line, const Arguments& more = {}) const {
    Arguments arguments = words(line, more);
    arguments.insert(arguments.begin() + 1, {"-m", model});
    return arguments;
  }

  /// The values that `keel logits` writes with these options.
  std::vector<float> logits(std::string_view options, Arguments more = {}) const {
    more.insert(more.end(), {"--out", folder / "logits.npy"});
    output_of(on_model("logits " + std::string(options), more));
    return values_in(folder / "logits.npy");
  }

  std::set<std::string> files() const {
    std::set<std::string> names;
    for (const auto& entry : std::filesystem::directory_iterator(folder.path()))
      names.insert(entry.path().filename());
    return names;
  }

  static constexpr std::size_t kVocabulary = 300;
  const TempDir folder;
  ModelDraft draft = generate_model({.tied = false});
  const std::string model = draft.write(folder / "model.gguf");
};

}  // namespace keel::test
