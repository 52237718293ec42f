#include "support/paths.h"

#include <cstdlib>

namespace keel::test {

std::string source_path(std::string_view relative) { return KEEL_SOURCE_FOLDER "/" + std::string(relative); }

std::string build_path(std::string_view relative) { return KEEL_BUILD_FOLDER "/" + std::string(relative); }

std::string program_path() {
  const char* named = std::getenv("KEEL_PROGRAM");
  return named != nullptr ? named : build_path("bin/keel");
}

}  // namespace keel::test
