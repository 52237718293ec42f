#pragma once

#include <chrono>
#include <functional>
#include <string>

namespace keel::hub {

using Seconds = std::chrono::duration<double>;

struct Settings {
  std::string endpoint = "https://huggingface.co";  ///< Without a final slash.
  std::string cache;                                ///< Empty if there is no home to put it in.
  std::string token;
  bool offline = false;
  std::string ca_file;    ///< Empty for the system's.
  std::string ca_folder;  ///< Likewise.

  /// How long a server may stay silent.
  Seconds metadata_timeout{10};
  Seconds download_timeout{10};
  Seconds brief_timeout{3};  ///< For metadata, if the cache can answer instead.
  /// How often a request is made before giving up. One that brings new bytes starts the count again.
  int attempts = 5;
  Seconds first_retry_delay{0.5};  ///< Doubles each time.
};

/// A variable's value, or null.
using Environment = std::function<const char*(const char* name)>;

/// Reads the variables that huggingface_hub reads, with its precedence. An empty one counts as unset,
/// and an unusable one is ignored with a warning.
Settings read_settings(const Environment& environment);

}  // namespace keel::hub
