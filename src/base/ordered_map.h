#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <map>
#include <utility>
#include <vector>

namespace keel {

/// The container for the members of a JSON object. It iterates in insertion order, and finds a key in
/// logarithmic time. nlohmann::ordered_map searches linearly, so it takes quadratic time to parse a
/// vocabulary. This class has only the operations that nlohmann-json calls in Keel.
template <class Key, class Value, class... Unused>
class OrderedMap {
 public:
  using key_type = Key;
  using mapped_type = Value;
  using value_type = std::pair<Key, Value>;
  using key_compare = std::less<>;  // NOLINT(readability-identifier-naming): the library looks for this name.
  using iterator = typename std::vector<value_type>::iterator;
  using const_iterator = typename std::vector<value_type>::const_iterator;

  iterator begin() { return members_.begin(); }
  iterator end() { return members_.end(); }
  const_iterator begin() const { return members_.begin(); }
  const_iterator end() const { return members_.end(); }
  const_iterator cbegin() const { return begin(); }
  const_iterator cend() const { return end(); }
  std::size_t size() const { return members_.size(); }
  std::size_t max_size() const { return members_.max_size(); }
  bool empty() const { return members_.empty(); }

  iterator find(const auto& key) { return begin() + position(key); }
  const_iterator find(const auto& key) const { return begin() + position(key); }

  /// Appends a member, unless there is one with this key.
  std::pair<iterator, bool> emplace(Key key, Value value) {
    if (const auto found = find(key); found != end()) return {found, false};
    members_.emplace_back(std::move(key), std::move(value));
    if (size() > kUnindexed) index_.emplace(members_.back().first, size() - 1);
    return {end() - 1, true};
  }
  Value& operator[](const Key& key) { return emplace(key, Value()).first->second; }

  /// Takes as long as building the index.
  iterator erase(const_iterator member) {
    const auto next = members_.erase(member);
    index_.clear();
    for (std::size_t i = kUnindexed; i < size(); ++i) index_.emplace(members_[i].first, i);
    return next;
  }

 private:
  /// The first members are found by a scan, so that a small object allocates no index.
  static constexpr std::size_t kUnindexed = 8;

  /// Returns size() if the key is absent.
  std::size_t position(const auto& key) const {
    for (std::size_t i = 0; i < std::min(size(), kUnindexed); ++i) {
      if (members_[i].first == key) return i;
    }
    const auto found = index_.find(key);
    return found == index_.end() ? size() : found->second;
  }

  std::vector<value_type> members_;
  std::map<Key, std::size_t, key_compare> index_;
};

}  // namespace keel
