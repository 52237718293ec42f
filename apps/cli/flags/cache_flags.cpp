#include "cli/flags/cache_flags.h"

#include "base/strings.h"
#include "cli/flags/values.h"
#include "device/memory_budget.h"

namespace keel::cli {
namespace {

/// As in llama.cpp, a bare number counts MiB, and -1 means no limit.
Result<std::uint64_t> parse_cache_size(std::string_view text) {
  constexpr int kMebibyteBits = 20;
  if (text == "-1") return UINT64_MAX;
  if (const auto mebibytes = parse_number<std::uint32_t>(text))
    return std::uint64_t{*mebibytes} << kMebibyteBits;
  if (!text.empty() && text.back() >= '0' && text.back() <= '9')
    return wrong_value(text, "a whole number of MiB, or a size such as 512M or 8G");
  return detail::parse_byte_size(text);
}

}  // namespace

void CacheFlags::declare_memory(CommandLine& line) {
  line.add_value("-cram,--cache-ram", "SIZE", "Memory for prompts that no request is using (default: 8G)",
                 into(bytes_, parse_cache_size));
}

void CacheFlags::declare_disk(CommandLine& line) {
  line.add_value("--prompt-cache-dir", "DIR", "Keep prompts on disk too, across restarts",
                 into_text(folder_));
  line.add_value("--prompt-cache-size", "SIZE", "The most that folder holds (default: 32G)",
                 into(folder_bytes_, parse_cache_size));
}

ContextOptions CacheFlags::added_to(ContextOptions options) const {
  if (bytes_) options.cache_bytes = bytes_;
  options.cache_folder = folder_;
  options.cache_folder_bytes = folder_bytes_;
  return options;
}

}  // namespace keel::cli
