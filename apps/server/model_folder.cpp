#include "server/model_folder.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include "hub/gguf_choice.h"
#include "os/files.h"

namespace keel::server {
namespace {

/// Without hidden ones, such as the companions that macOS leaves.
Result<std::set<std::string>> visible_names(const std::string& folder) {
  KEEL_ASSIGN(const std::vector<std::string> all, list_folder(folder));
  std::set<std::string> names(all.begin(), all.end());
  std::erase_if(names, [](const std::string& name) { return name.starts_with('.'); });
  return names;
}

}  // namespace

Result<std::map<std::string, std::string>> list_models_in(const std::string& folder) {
  KEEL_ASSIGN(const std::set<std::string> names, visible_names(folder));
  const std::string prefix = folder + "/";
  std::map<std::string, std::string> models;
  for (const std::string& name : names) {
    const std::string path = prefix + name;
    const Result<std::set<std::string>> inner =
        is_folder(path) ? visible_names(path) : std::set<std::string>();
    if (!inner.ok()) continue;
    if (const auto shards = hub::choose_gguf(*inner, ""); shards.ok()) {
      models[name] = path + "/" + shards->front();
    } else if (inner->contains("config.json")) {
      models[name] = path;
    }
  }
  for (const std::string& file : hub::gguf_models_among(names)) {
    const std::string stem(hub::gguf_stem(file));
    if (!is_folder(prefix + file)) models[models.contains(stem) ? file : stem] = prefix + file;
  }
  return models;
}

std::string identify_files(const std::string& path) {
  const auto identify = [](const std::string& file) {
    struct stat facts {};
    return stat(file.c_str(), &facts) == 0 ? fmt::format("{}:{} ", facts.st_dev, facts.st_ino) : "";
  };
  std::string all = identify(path);
  const Result<std::set<std::string>> names = is_folder(path) ? visible_names(path) : std::set<std::string>();
  if (!names.ok()) return all;
  for (const std::string& name : *names) all += identify(fmt::format("{}/{}", path, name));
  return all;
}

}  // namespace keel::server
