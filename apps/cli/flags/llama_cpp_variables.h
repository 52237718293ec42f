#pragma once

#include "cli/flags/command_line.h"

namespace keel::cli {

/// Makes llama.cpp's variables, such as LLAMA_ARG_CTX_SIZE, stand for their options, so that each is used,
/// ignored or refused as its option would be. Call it once all options are declared. It does nothing for a
/// command whose counterpart in llama.cpp does not read them.
void add_llama_cpp_variables(CommandLine& line);

}  // namespace keel::cli
