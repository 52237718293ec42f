#include "rpc/ggml/hash_cache.h"

#include <algorithm>

#include "base/errors.h"
#include "base/hash.h"
#include "keel/base/log.h"
#include "os/files.h"

namespace keel::worker::ggml {

std::string HashCache::path_of(std::uint64_t hash) const { return fmt::format("{}/{:016x}", folder_, hash); }

std::optional<std::string> HashCache::find(std::uint64_t hash, std::size_t most_bytes) const {
  Result<std::string> bytes = read_file(path_of(hash), most_bytes);
  if (!bytes.ok() || stable_hash(*bytes) != hash) return std::nullopt;
  touch_file(path_of(hash));
  return *std::move(bytes);
}

Status HashCache::make_room(std::uint64_t bytes) const {
  KEEL_TRY(make_private_folder(folder_));
  KEEL_ASSIGN(const std::vector<std::string> names, list_folder(folder_));
  std::vector<std::pair<FileFacts, std::string>> entries;
  for (const std::string& name : names) {
    const std::string path = folder_ + "/" + name;
    if (const std::optional<FileFacts> facts = file_facts(path)) entries.emplace_back(*facts, path);
  }
  std::ranges::sort(entries, std::greater(), [](const auto& entry) { return entry.first.modified; });
  for (const auto& [facts, path] : entries) {
    bytes += facts.disk_bytes;
    if (bytes > capacity_) remove_file(path);
  }
  return {};
}

void HashCache::add(std::span<const std::byte> bytes) {
  if (disk_bytes_for(bytes.size()) > capacity_) return;
  const std::uint64_t hash = stable_hash({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  const std::lock_guard lock(adding_);
  const Status added = [&]() -> Status {
    KEEL_TRY(make_room(disk_bytes_for(bytes.size())));
    KEEL_ASSIGN(OutputFile file, OutputFile::create(path_of(hash)));
    KEEL_TRY(file.write(bytes));
    return file.commit_unflushed();
  }();
  if (!added.ok()) log_message(LogLevel::kWarning, added.within("cannot cache a weight").message());
}

}  // namespace keel::worker::ggml
