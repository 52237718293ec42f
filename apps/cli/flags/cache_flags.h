#pragma once

#include "cli/flags/command_line.h"
#include "keel/engine/context.h"

namespace keel::cli {

/// The options that say how long prompts stay cached.
class CacheFlags {
 public:
  /// Declares --cache-ram.
  void declare_memory(CommandLine& line);
  /// Declares --prompt-cache-dir and --prompt-cache-size.
  void declare_disk(CommandLine& line);

  bool has_folder() const { return !folder_.empty(); }
  /// Sets the fields for the cache. Without --cache-ram, `cache_bytes` stays as it is.
  ContextOptions added_to(ContextOptions options) const;

 private:
  std::optional<std::uint64_t> bytes_;
  std::string folder_;
  std::uint64_t folder_bytes_ = ContextOptions().cache_folder_bytes;
};

}  // namespace keel::cli
