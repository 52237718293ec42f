#pragma once

#include "cli/flags/command_line.h"

namespace keel::cli {

/// Declares the options that every command has, and then every flag of llama.cpp that the command has
/// not declared itself, to be ignored with a note or refused by name. Then parses.
Status parse_with_common_flags(CommandLine& line);

}  // namespace keel::cli
