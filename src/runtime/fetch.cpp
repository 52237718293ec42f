#include "keel/engine/fetch.h"

#include <cstdlib>

#include "base/errors.h"
#include "base/json.h"
#include "hub/fetch.h"
#include "models/hf/folder.h"
#include "models/open.h"
#include "os/files.h"

namespace keel {
namespace {

Status check_config(const std::string& path) {
  KEEL_ASSIGN(const std::string text, read_file(path, Json::kMaxBytes));
  return models::check_hf_config(text);
}

}  // namespace

Result<std::string> fetch_model(std::string_view name, const ProgressCallback& progress,
                                std::span<const MetadataOverride> overrides) noexcept {
  return guarded([&] {
    const hub::Settings settings =
        hub::read_settings([](const char* variable) { return std::getenv(variable); });
    const auto check_gguf = [&](std::span<const std::byte> start) {
      return models::check_gguf_prefix(start, overrides);
    };
    return hub::fetch(name, settings, {check_config, models::check_hf_text_settings, check_gguf}, progress);
  });
}

}  // namespace keel
