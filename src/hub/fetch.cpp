#include "hub/fetch.h"

#include <algorithm>
#include <optional>

#include "base/errors.h"
#include "hub/folder_choice.h"
#include "hub/gguf_choice.h"
#include "hub/names.h"
#include "keel/base/log.h"

namespace keel::hub {
namespace {

class Fetch {
 public:
  Fetch(ModelName name, const Settings& settings, const Checks& checks, const ProgressCallback& progress)
      : name_(std::move(name)),
        settings_(settings),
        checks_(checks),
        cache_(settings.cache, name_.repository),
        reporter_(progress) {}

  Result<std::string> run() {
    const std::optional<std::string> cached = find_cached();
    if (settings_.offline) {
      if (cached) return *cached;
      return error(StatusCode::kNotFound,
                   "the model is not in the cache ({}), and offline mode is on. Unset HF_HUB_OFFLINE and "
                   "TRANSFORMERS_OFFLINE to download it.",
                   settings_.cache);
    }
    Result<std::string> latest = download_latest(cached.has_value());
    if (latest.ok() || !cached || latest.status().code() == StatusCode::kCancelled) return latest;
    // Being offline is ordinary; failing to get what the hub has just listed is not.
    log_message(listed_ ? LogLevel::kWarning : LogLevel::kInfo,
                fmt::format("using the cached {}, because {}", *cached, latest.status().message()));
    return *cached;
  }

 private:
  bool wants_gguf(const Revision& revision) const {
    return !name_.quant.empty() || std::ranges::any_of(revision.files, is_gguf_model);
  }

  std::optional<std::string> find_cached() const {
    for (const Revision& revision : cache_.revisions(name_.revision)) {
      if (wants_gguf(revision)) {
        const auto shards = choose_gguf(revision.files, name_.quant);
        if (shards.ok()) return cache_.path(revision.commit, shards->front());
        if (!name_.quant.empty()) continue;
      }
      // The weights are fetched last, so a folder that has them is whole.
      std::string folder = cache_.path(revision.commit);
      if (check_folder_files(revision.files).ok() && weight_files(revision.files, folder).ok()) return folder;
    }
    return std::nullopt;
  }

  Result<std::string> download_latest(bool have_fallback) {
    reporter_.begin("contacting the hub");
    KEEL_ASSIGN(Client client, Client::create(settings_, name_.repository, reporter_));
    KEEL_ASSIGN(const Revision revision, client.list(name_.revision, have_fallback));
    listed_ = true;
    Downloader downloader(client, cache_, reporter_, revision.commit);
    KEEL_ASSIGN(std::string path, wants_gguf(revision) ? download_gguf(revision, downloader)
                                                       : download_folder(revision, downloader));
    // A cache that is read-only still serves what it has.
    if (const Status recorded = cache_.set_ref(name_.revision, revision.commit); !recorded.ok()) {
      log_message(LogLevel::kInfo, recorded.message());
    }
    return path;
  }

  Result<std::string> download_gguf(const Revision& revision, Downloader& downloader) const {
    KEEL_ASSIGN(const std::vector<std::string> shards, choose_gguf(revision.files, name_.quant));
    KEEL_TRY(downloader.download(shards.front(), checks_.gguf));
    for (const std::string& shard : std::span(shards).subspan(1)) KEEL_TRY(downloader.download(shard));
    return cache_.path(revision.commit, shards.front());
  }

  Result<std::string> download_folder(const Revision& revision, Downloader& downloader) const {
    std::string folder = cache_.path(revision.commit);
    KEEL_TRY(check_folder_files(revision.files));
    KEEL_TRY(downloader.download(kConfigFile));
    KEEL_TRY(checks_.config(cache_.path(revision.commit, kConfigFile)));
    for (const std::string& name : description_files(revision.files)) KEEL_TRY(downloader.download(name));

    KEEL_ASSIGN(std::vector<std::string> missing, weight_files(revision.files, folder));
    std::erase_if(missing, [&](const std::string& name) { return cache_.has(revision.commit, name); });
    if (!missing.empty() && revision.files.contains(tokenizer_file(revision.files)))
      KEEL_TRY(checks_.tokenizer(folder));
    for (const std::string& name : missing) KEEL_TRY(downloader.download(name));
    return folder;
  }

  ModelName name_;
  const Settings& settings_;
  const Checks& checks_;
  Cache cache_;
  Reporter reporter_;
  bool listed_ = false;
};

}  // namespace

Result<std::string> fetch(std::string_view name, const Settings& settings, const Checks& checks,
                          const ProgressCallback& progress) {
  KEEL_ASSIGN(const ModelName parsed, parse_model_name(name));
  if (settings.cache.empty()) {
    return Status(StatusCode::kNotFound,
                  "there is no folder for downloads, as HOME is not set. Set HF_HOME.");
  }
  Result<std::string> path = Fetch(parsed, settings, checks, progress).run();
  KEEL_TRY(path.status().within(parsed.repository));
  return path;
}

}  // namespace keel::hub
