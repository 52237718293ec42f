#include "os/keyed_cache.h"

#include <filesystem>

#include "base/errors.h"
#include "keel/base/log.h"
#include "os/files.h"

namespace keel {
namespace {

std::size_t checksum_of(std::string_view bytes) { return std::hash<std::string_view>()(bytes); }

}  // namespace

// An entry is this, and then the contents. Its length depends on the key alone.
std::string KeyedCache::header(std::string_view key, std::string_view contents) const {
  return fmt::format("{}\n{:016x} {:016x}\n{}", format_, key.size(), checksum_of(contents), key);
}

std::string KeyedCache::path_of(std::string_view key) const {
  return fmt::format("{}/{:016x}.bin", folder_, checksum_of(key));
}

std::optional<std::string> KeyedCache::load(std::string_view key) const {
  constexpr std::size_t kMostBytes = std::size_t{64} << 20;
  if (folder_.empty()) return std::nullopt;
  const Result<std::string> entry = read_file(path_of(key), kMostBytes);
  const std::size_t header_size = header(key, "").size();
  if (!entry.ok() || entry->size() <= header_size) return std::nullopt;
  std::string contents = entry->substr(header_size);
  if (!entry->starts_with(header(key, contents))) return std::nullopt;
  return contents;
}

void KeyedCache::store(std::string_view key, const std::function<std::string()>& contents) const {
  if (folder_.empty()) return;
  std::error_code reported_by_the_write;
  std::filesystem::create_directories(folder_, reported_by_the_write);
  const auto write = [&]() -> Status {
    KEEL_ASSIGN(OutputFile file, OutputFile::create(path_of(key)));
    const std::string bytes = contents();
    if (bytes.empty()) return error(StatusCode::kUnsupported, "there is nothing to keep");
    KEEL_TRY(file.write(header(key, bytes) + bytes));
    return file.commit();
  };
  if (const Status written = write(); !written.ok())
    log_message(LogLevel::kDebug, written.within("an entry is not cached in " + folder_).message());
}

}  // namespace keel
