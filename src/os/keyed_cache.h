#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace keel {

/// What is slow to make, such as compiled programs, on disk, one file for each key. An entry holds its whole
/// key and a checksum, so that a foreign or damaged one is never handed to a driver. No failure is an error:
/// it is only a miss.
class KeyedCache {
 public:
  /// An empty folder disables the cache. `format` names what the entries hold, with a version.
  KeyedCache(std::string folder, std::string_view format) : folder_(std::move(folder)), format_(format) {}

  std::optional<std::string> load(std::string_view key) const;
  /// Calls `contents`, which may be slow, only if there is a place to keep its result.
  void store(std::string_view key, const std::function<std::string()>& contents) const;

 private:
  std::string header(std::string_view key, std::string_view contents) const;
  std::string path_of(std::string_view key) const;

  std::string folder_;
  std::string format_;
};

}  // namespace keel
