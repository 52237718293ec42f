#include "cli/commands/commands.h"
#include "os/files.h"
#include "os/shared_library.h"

namespace keel::cli {

void locate_libraries() {
  const std::string program = program_path();
  const std::string folder = program.substr(0, program.rfind('/') + 1);
  if (!folder.starts_with('/')) return;
  const std::string installed = folder + KEEL_INSTALLED_LIBRARIES;
  set_library_folder(real_path(is_folder(installed + "/keel") ? installed : folder + "../lib"));
}

}  // namespace keel::cli
