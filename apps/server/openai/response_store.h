#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>

#include "base/json.h"

namespace keel::server {

struct StoredResponse {
  std::string id;
  Json input;  ///< All the items that it answered, with those of the responses before it.
  Json json;   ///< As the client has got it.
  std::size_t bytes = 0;
};

/// The responses that later requests may refer to. Each API key has a store of its own, in memory, which
/// forgets the least recently used responses. Any thread may use it.
class ResponseStore {
 public:
  static constexpr std::size_t kMostBytes = std::size_t{32} << 20;  ///< Of JSON text, for each key.
  static constexpr std::size_t kMostResponses = 1000;

  void add(std::string_view key, StoredResponse response);
  /// Null if there is none.
  std::shared_ptr<const StoredResponse> find(std::string_view key, std::string_view id);
  /// An item of a response's output, or null.
  Json find_item(std::string_view key, std::string_view id);
  void erase(std::string_view key, std::string_view id);

 private:
  using Responses = std::list<std::shared_ptr<const StoredResponse>>;  ///< The latest first.

  std::mutex mutex_;
  std::map<std::string, Responses> by_key_;
};

}  // namespace keel::server
