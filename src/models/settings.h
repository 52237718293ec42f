#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "formats/metadata.h"
#include "keel/base/status.h"

namespace keel::models {

/// Reads hyperparameters, from GGUF keys or from a config.json, and checks that they make sense.
///
/// The first failure sticks, and getters then give 1. So settings are read as straight-line code with
/// one check at the end.
class Settings {
 public:
  static constexpr std::int64_t kMaxCount = std::int64_t{1} << 30;

  /// Every key is looked up under `prefix`, such as "llama.".
  Settings(const formats::Metadata& metadata, std::string prefix)
      : metadata_(metadata), prefix_(std::move(prefix)) {}

  const Status& status() const { return status_; }

  bool has(std::string_view key) const { return metadata_.contains(full(key)); }
  /// From 1 to kMaxCount. It may be given once per layer, if all layers agree.
  std::int64_t count(std::string_view key, std::optional<std::int64_t> fallback = {});
  /// A finite number above 0.
  float positive(std::string_view key, std::optional<double> fallback = {});
  /// A finite number; where it is absent or 0, `unset`.
  float nonzero(std::string_view key, double unset);
  bool flag(std::string_view key, bool fallback);
  std::string_view text(std::string_view key, std::string_view fallback);
  /// Finite numbers above 0, of which there must be `size`.
  std::vector<float> positives(std::string_view key, std::int64_t size);
  /// Empty if the key is absent.
  std::span<const std::string> texts(std::string_view key);
  /// Empty unless the key is a list.
  std::vector<bool> flags(std::string_view key);

  /// Fails, naming the key's value as the cause, unless it is `sensible`. The rule reads "must be even".
  void require(bool sensible, std::string_view key, std::string_view rule);
  /// Fails, naming the key and the feature that it turns on, if the feature is `used`.
  void refuse(bool used, std::string_view key, std::string_view feature);

 private:
  std::string full(std::string_view key) const { return prefix_ + std::string(key); }
  std::string describe(std::string_view key) const;
  void fail(Status failure);
  template <class T>
  T take(const Result<T>& result, const T& harmless);

  const formats::Metadata& metadata_;
  std::string prefix_;
  Status status_;
};

}  // namespace keel::models
