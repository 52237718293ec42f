#pragma once

#include <string>
#include <string_view>

// One small file knows where the checkout and the build are. No other object of the tests holds an absolute
// path, so ccache can give them to a clone in another folder.

namespace keel::test {

std::string source_path(std::string_view relative);
std::string build_path(std::string_view relative);

/// The `keel` program under test: the one that KEEL_PROGRAM names, or else the one that was built.
std::string program_path();

}  // namespace keel::test
