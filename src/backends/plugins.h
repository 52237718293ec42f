#pragma once

#include <span>
#include <string>
#include <vector>

#include "keel/device/backend.h"

namespace keel {

struct Plugin {
  std::string name;                         ///< The driver's, or the file's if there is no driver.
  const backend::Driver* driver = nullptr;  ///< Lives as long as the process.
  Status absence;                           ///< Why there is no driver.
};

/// Loads the plug-ins that KEEL_PLUGIN_PATH names, in its order, and then those in keel/plugins beside
/// libkeel. The first driver of each name wins, and the built-in ones come before all.
std::vector<Plugin> load_plugins(std::span<const backend::Driver* const> built_in);

}  // namespace keel
