#include "backends/plugins.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/errors.h"
#include "base/strings.h"
#include "keel/backends/plugin.h"
#include "os/elf_note.h"
#include "os/files.h"
#include "os/process.h"
#include "os/shared_library.h"

namespace keel {
namespace {

Status check_stamp(const std::string& path) {
  KEEL_ASSIGN(const std::optional<std::string> stamp, read_elf_note(path, "Keel"));
  if (!stamp) {
    return error(StatusCode::kBadData, "{} is not a Keel plug-in: its source must use KEEL_PLUGIN", path);
  }
  if (*stamp == KEEL_PLUGIN_STAMP) return {};
  return error(StatusCode::kUnsupported,
               "{} was built for Keel {}, and this is Keel {}. Rebuild it against this version.", path,
               printable(*stamp), KEEL_PLUGIN_STAMP);
}

Result<Plugin> enter(const std::string& path) {
  KEEL_ASSIGN(const SharedLibrary library, SharedLibrary::open({path.c_str()}));
  const backend::Driver* (*entry)() = nullptr;
  if (!library.bind("keel_driver", entry).ok()) {
    return error(StatusCode::kBadData, "it does not export keel_driver; keep that symbol visible");
  }
  const backend::Driver* driver = entry();
  const std::string_view name = driver->name();
  if (name.empty() || name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-") != std::string::npos) {
    return error(StatusCode::kInvalidArgument,
                 "its driver's name '{}' must be lower-case letters, digits, '_' and '-'", printable(name));
  }
  return Plugin{std::string(name), driver, {}};
}

class Loader {
 public:
  explicit Loader(std::span<const backend::Driver* const> built_in) {
    for (const backend::Driver* driver : built_in) providers_.emplace(driver->name(), "Keel itself");
  }

  /// A file, or the .so files in a folder.
  void add(const std::string& path) {
    if (!path.starts_with('/')) {
      return refuse(path,
                    error(StatusCode::kInvalidArgument,
                          "KEEL_PLUGIN_PATH takes absolute paths, and '{}' is not one", printable(path)));
    }
    if (!is_folder(path)) return add_file(path);
    const Result<std::vector<std::string>> names = list_folder(path);
    if (!names.ok()) return refuse(path, names.status());
    for (const std::string& name : *names) {
      if (name.ends_with(".so") && !name.starts_with('.')) add_file(path + "/" + name);
    }
  }

  std::vector<Plugin> take() { return std::move(plugins_); }

 private:
  void add_file(const std::string& path) {
    if (!seen_.insert(real_path(path)).second) return;
    if (const Status stamped = check_stamp(path); !stamped.ok()) return refuse(path, stamped);
    Result<Plugin> plugin = guarded([&] { return enter(path); });
    if (!plugin.ok()) return refuse(path, plugin.status().within("cannot load " + path));
    if (const auto [provider, is_new] = providers_.emplace(plugin->name, path); !is_new) {
      return refuse(path, error(StatusCode::kInvalidArgument,
                                "{} repeats the driver '{}' of {}. Remove it, or rename its driver.", path,
                                plugin->name, provider->second));
    }
    plugins_.push_back(*std::move(plugin));
  }

  void refuse(std::string_view path, const Status& reason) {
    const std::string_view file = path.substr(path.rfind('/') + 1);
    plugins_.push_back({printable(file.empty() ? path : file), nullptr, reason});
  }

  std::vector<Plugin> plugins_;
  std::set<std::string> seen_;
  std::map<std::string, std::string> providers_;  ///< By driver name.
};

}  // namespace

std::vector<Plugin> load_plugins(std::span<const backend::Driver* const> built_in) {
  Loader loader(built_in);
  for (const std::string_view entry : split(trusted_environment("KEEL_PLUGIN_PATH"), ':')) {
    if (!entry.empty()) loader.add(std::string(entry));
  }
  if (const std::optional<std::string> home = own_library_folder()) {
    if (const std::string folder = *home + "/keel/plugins"; is_folder(folder)) loader.add(folder);
  }
  return loader.take();
}

}  // namespace keel
