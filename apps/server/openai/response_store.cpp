#include "server/openai/response_store.h"

#include <algorithm>

namespace keel::server {

void ResponseStore::add(std::string_view key, StoredResponse response) {
  const std::lock_guard lock(mutex_);
  Responses& own = by_key_[std::string(key)];
  if (response.bytes > kMostBytes) return;
  own.push_front(std::make_shared<const StoredResponse>(std::move(response)));
  std::size_t bytes = 0;
  std::size_t count = 0;
  own.remove_if(
      [&](const auto& each) { return (bytes += each->bytes) > kMostBytes || ++count > kMostResponses; });
}

std::shared_ptr<const StoredResponse> ResponseStore::find(std::string_view key, std::string_view id) {
  const std::lock_guard lock(mutex_);
  Responses& own = by_key_[std::string(key)];
  const auto found = std::ranges::find_if(own, [&](const auto& each) { return each->id == id; });
  if (found == own.end()) return nullptr;
  own.splice(own.begin(), own, found);
  return *found;
}

Json ResponseStore::find_item(std::string_view key, std::string_view id) {
  const std::lock_guard lock(mutex_);
  for (const auto& response : by_key_[std::string(key)]) {
    for (const Json& item : response->json["output"].elements()) {
      if (item["id"].string() == id) return item;
    }
  }
  return {};
}

void ResponseStore::erase(std::string_view key, std::string_view id) {
  const std::lock_guard lock(mutex_);
  by_key_[std::string(key)].remove_if([&](const auto& each) { return each->id == id; });
}

}  // namespace keel::server
