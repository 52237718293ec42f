#include "os/disk_store.h"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <vector>

#include "base/strings.h"
#include "os/files.h"

namespace keel {
namespace {

/// Whether a temporary file is too old for its writer to be alive.
bool is_abandoned(const FileFacts& file) {
  const auto limit = std::chrono::system_clock::now().time_since_epoch() - std::chrono::minutes(10);
  return std::chrono::nanoseconds(file.modified) < limit;
}

}  // namespace

std::string DiskStore::path_of(std::string_view key) const { return folder_ + "/" + to_hex(key); }

bool DiskStore::starts_with_key(std::string_view name) const {
  return name.size() >= name_length_ && name.find_first_not_of("0123456789abcdef") >= name_length_;
}

Status DiskStore::prepare() {
  const std::lock_guard lock(writing_);
  return make_room(0);
}

std::optional<std::string> DiskStore::get(std::string_view key, std::size_t max_bytes) const {
  const std::string path = path_of(key);
  if (!file_facts(path)) return std::nullopt;
  Result<std::string> bytes = read_file(path, max_bytes);
  if (!bytes.ok()) return std::nullopt;
  touch_file(path);
  return *std::move(bytes);
}

std::string DiskStore::peek(std::string_view key, std::size_t bytes) const {
  const std::string path = path_of(key);
  return file_facts(path) ? read_file_start(path, bytes) : std::string();
}

bool DiskStore::touch(std::string_view key, std::int64_t time) const {
  const std::string path = path_of(key);
  if (!file_facts(path)) return false;
  set_file_time(path, time);
  return true;
}

Result<std::vector<std::string>> DiskStore::keys() const {
  KEEL_ASSIGN(const std::vector<std::string> names, list_folder(folder_));
  std::vector<std::string> all;
  for (const std::string& name : names) {
    if (name.size() != name_length_ || !starts_with_key(name)) continue;
    std::string& key = all.emplace_back(name_length_ / 2, '\0');
    for (std::size_t i = 0; i < key.size(); ++i) {
      unsigned char byte = 0;
      std::from_chars(&name[2 * i], &name[2 * i] + 2, byte, 16);
      key[i] = static_cast<char>(byte);
    }
  }
  return all;
}

Status DiskStore::put(std::string_view key, std::span<const std::byte> bytes) {
  const std::uint64_t size = disk_bytes_for(bytes.size());
  if (size > capacity_) return {};
  const std::lock_guard lock(writing_);
  if (size > room_ || !is_folder(folder_)) KEEL_TRY(make_room(size));
  room_ -= size;
  remove(key);  // OutputFile would write through a link or into a pipe of that name.
  KEEL_ASSIGN(OutputFile file, OutputFile::create(path_of(key), OutputFile::Readers::kOwner));
  KEEL_TRY(file.write(bytes));
  return file.commit_unflushed();
}

void DiskStore::remove(std::string_view key) const { remove_file(path_of(key)); }

Result<std::uint64_t> DiskStore::shrink_to(std::uint64_t bytes) {
  const std::lock_guard lock(writing_);
  return is_folder(folder_) ? evict(bytes, bytes) : std::uint64_t{0};
}

Result<std::uint64_t> DiskStore::evict(std::uint64_t limit, std::uint64_t goal) {
  KEEL_ASSIGN(const std::vector<std::string> names, list_folder(folder_));
  std::vector<std::pair<FileFacts, std::string>> entries;
  std::uint64_t used = 0;
  for (const std::string& name : names) {
    std::string path = folder_ + "/" + name;
    const std::optional<FileFacts> file = starts_with_key(name) ? file_facts(path) : std::nullopt;
    if (file && name.ends_with(".tmp") && is_abandoned(*file)) remove_file(path);
    if (!file || name.size() != name_length_) continue;
    used += file->disk_bytes;
    entries.emplace_back(*file, std::move(path));
  }
  if (used > limit) {
    std::sort(entries.begin(), entries.end(),
              [](const auto& a, const auto& b) { return a.first.modified > b.first.modified; });
    for (; used > goal; entries.pop_back()) {
      remove_file(entries.back().second);
      used -= entries.back().first.disk_bytes;
    }
  }
  return used;
}

Status DiskStore::make_room(std::uint64_t wanted) {
  KEEL_TRY(make_private_folder(folder_));
  const std::uint64_t headroom = std::max(capacity_ / 16, wanted);
  KEEL_ASSIGN(const std::uint64_t used, evict(capacity_ - wanted, capacity_ - headroom));
  room_ = std::min(capacity_ - used, headroom);
  return {};
}

}  // namespace keel
