#include "keel/engine/fetch.h"

#include <cstdlib>

#include "base/errors.h"
#include "formats/json_file.h"
#include "hub/fetch.h"
#include "models/hf/config.h"
#include "models/hf/tokenizer.h"
#include "models/open.h"
#include "os/files.h"

namespace keel {
namespace {

Status check_config(const std::string& path) {
  KEEL_ASSIGN(const std::string text, read_file(path, Json::kMaxBytes));
  return models::check_hf_config(text);
}

Status check_tokenizer(const std::string& folder) {
  KEEL_ASSIGN(const Json config, formats::read_json_file(folder + "/config.json"));
  KEEL_ASSIGN(const models::HfConfig imported, models::import_hf_config(config));
  const std::int64_t vocab_size = imported.description.hyperparameters.vocab_size;
  formats::Metadata unused;
  return models::import_hf_tokenizer(folder, static_cast<std::size_t>(vocab_size), unused);
}

}  // namespace

Result<std::string> fetch_model(std::string_view name, const ProgressCallback& progress) noexcept {
  return guarded([&] {
    const hub::Settings settings =
        hub::read_settings([](const char* variable) { return std::getenv(variable); });
    return hub::fetch(name, settings, {check_config, check_tokenizer, models::check_gguf_prefix}, progress);
  });
}

}  // namespace keel
