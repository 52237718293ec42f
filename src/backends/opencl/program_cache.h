#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace keel::opencl {

/// Compiled programs on disk, one file for each key. An entry holds its whole key and a checksum, so that a
/// foreign or damaged one is never handed to a driver. No failure is an error: it is only a miss.
class ProgramCache {
 public:
  /// An empty name disables the cache.
  explicit ProgramCache(std::string folder) : folder_(std::move(folder)) {}
  /// keel/opencl in the user's cache folder, or empty if there is none.
  static std::string default_folder();

  std::optional<std::string> load(std::string_view key) const;
  /// Calls `binary`, which may be slow, only if there is a place to keep its result.
  void store(std::string_view key, const std::function<std::string()>& binary) const;

 private:
  std::string path_of(std::string_view key) const;

  std::string folder_;
};

}  // namespace keel::opencl
