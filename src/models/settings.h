#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "formats/metadata.h"
#include "keel/base/status.h"

namespace keel::models {

/// A key that Keel need not read, because it cannot change the result.
struct InertKey {
  std::string_view name;  ///< If it ends in a dot, it stands for all keys that start with it.
  /// The values with which it is inert, separated by spaces, or empty if any will do. Every element of a list
  /// must be one of them. A boolean counts as 0 or 1. "-" means that no value is inert.
  std::string_view values;
  std::string_view feature;  ///< What any other value turns on.
};

/// Reads hyperparameters, from GGUF keys or from a config.json, and checks that they make sense.
///
/// The first failure sticks, and getters then give 1. So settings are read as straight-line code with
/// one check at the end. The getters record which keys were read, so that `refuse_unread` can stop a model
/// with a setting that nothing applies.
class Settings {
 public:
  static constexpr std::int64_t kMaxCount = std::int64_t{1} << 30;

  /// Every key is looked up under `prefix`, such as "llama.".
  Settings(const formats::Metadata& metadata, std::string prefix)
      : metadata_(metadata), prefix_(std::move(prefix)) {}

  const Status& status() const { return status_; }

  /// This does not count as reading the key.
  bool has(std::string_view key) const { return metadata_.contains(full(key)); }
  bool is_read(std::string_view key) const { return read_.contains(full(key)); }
  /// The first key, unless only the second is there.
  std::string_view either(std::string_view first, std::string_view second) const {
    return has(first) || !has(second) ? first : second;
  }
  /// From 1 to kMaxCount. It may be given once per layer, if all layers agree.
  std::int64_t count(std::string_view key, std::optional<std::int64_t> fallback = {});
  /// The same, but a value of 0 also means `unset`.
  std::int64_t count_or(std::string_view key, std::int64_t unset);
  /// One for each of so many layers, from 0 to kMaxCount. A single number stands for all of them.
  std::vector<std::int64_t> counts(std::string_view key, std::size_t layers,
                                   std::optional<std::int64_t> fallback = {});
  /// Whole numbers from 0 to `most`. A single one is a list of one, and an absent key an empty list.
  std::vector<std::int64_t> integers(std::string_view key, std::int64_t most = kMaxCount);
  /// The same as `count`, with a lower limit.
  std::int64_t count_up_to(std::string_view key, std::int64_t most,
                           std::optional<std::int64_t> fallback = {});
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
  /// Fails for any of these keys that nothing has read, unless its value is inert.
  void refuse_unless_inert(std::span<const InertKey> keys);
  /// The same, and also fails for any other key that starts with `group` and that nothing has read.
  void refuse_unread(std::string_view group, std::span<const InertKey> inert);

 private:
  std::string full(std::string_view key) const { return prefix_ + std::string(key); }
  /// Records the key as read, and returns its full name.
  const std::string& read(std::string_view key) { return *read_.insert(full(key)).first; }
  std::string describe(std::string_view key) const;
  void fail(Status failure);
  template <class T>
  T take(const Result<T>& result, const T& harmless);

  const formats::Metadata& metadata_;
  std::string prefix_;
  std::set<std::string> read_;
  Status status_;
};

}  // namespace keel::models
