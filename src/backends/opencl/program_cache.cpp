#include "backends/opencl/program_cache.h"

#include <filesystem>

#include "base/errors.h"
#include "keel/base/log.h"
#include "os/files.h"

namespace keel::opencl {
namespace {

constexpr std::string_view kVersionLine = "Keel OpenCL program, format 1\n";
constexpr std::size_t kMostBytes = std::size_t{64} << 20;

std::size_t digest(std::string_view bytes) { return std::hash<std::string_view>()(bytes); }

/// An entry is this, and then the binary. Its length depends on the key alone.
std::string header(std::string_view key, std::string_view binary) {
  return fmt::format("{}{:016x} {:016x}\n{}", kVersionLine, key.size(), digest(binary), key);
}

Status write_entry(const std::string& path, std::string_view key,
                   const std::function<std::string()>& binary) {
  KEEL_ASSIGN(OutputFile file, OutputFile::create(path));
  const std::string bytes = binary();
  if (bytes.empty()) return error(StatusCode::kUnsupported, "the driver gives no binary");
  KEEL_TRY(file.write(header(key, bytes) + bytes));
  return file.commit();
}

}  // namespace

std::string ProgramCache::default_folder() { return user_cache_folder("opencl"); }

std::string ProgramCache::path_of(std::string_view key) const {
  return fmt::format("{}/{:016x}.bin", folder_, digest(key));
}

std::optional<std::string> ProgramCache::load(std::string_view key) const {
  if (folder_.empty()) return std::nullopt;
  const Result<std::string> entry = read_file(path_of(key), kMostBytes);
  const std::size_t header_size = header(key, "").size();
  if (!entry.ok() || entry->size() <= header_size) return std::nullopt;
  std::string binary = entry->substr(header_size);
  if (!entry->starts_with(header(key, binary))) return std::nullopt;
  return binary;
}

void ProgramCache::store(std::string_view key, const std::function<std::string()>& binary) const {
  if (folder_.empty()) return;
  std::error_code reported_by_the_write;
  std::filesystem::create_directories(folder_, reported_by_the_write);
  if (const Status written = write_entry(path_of(key), key, binary); !written.ok()) {
    log_message(LogLevel::kDebug, written.within("an OpenCL program is not cached").message());
  }
}

}  // namespace keel::opencl
