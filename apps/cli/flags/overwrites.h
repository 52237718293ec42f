#pragma once

#include <span>
#include <string>

#include "keel/base/status.h"

namespace keel::cli {

/// A file or a model's folder, and the option that names it.
struct NamedFile {
  std::string option;
  std::string path;
};

/// Fails with kInvalidArgument if writing an output would replace an input or another output, under any name.
/// A model's shards, the files of its folder, the hub's cache and standard input all count as inputs.
Status check_nothing_is_overwritten(std::span<const NamedFile> inputs, std::span<const NamedFile> outputs);

}  // namespace keel::cli
