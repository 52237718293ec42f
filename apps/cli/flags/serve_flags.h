#pragma once

#include "cli/flags/cache_flags.h"
#include "cli/flags/chat_flags.h"
#include "cli/flags/embedding_flags.h"
#include "cli/flags/sampling_flags.h"
#include "cli/flags/speculation_flags.h"
#include "os/address.h"
#include "server/http/access.h"

namespace keel::cli {

struct ServeFlags {
  EngineFlags engine;
  CacheFlags cache;
  SpeculationFlags speculation;
  ChatFlags chat;
  SamplingFlags sampling;
  Address address{"127.0.0.1", 8080};
  server::Access access;
  std::string key_file;
  std::string alias;
  std::int32_t slots = 4;
  std::int32_t queue = 64;
  std::int32_t max_tokens = -1;
  float drain_seconds = 60;
  bool logs_prompts = false;
  bool caches_prompts = true;
  EmbeddingFlags embedding;
  bool embeds = false;
  bool has_page = true;
  std::string models_folder;
  std::int32_t most_models = 4;

  void declare(CommandLine& line);

 private:
  Status add_keys(std::string_view text, char separator);
  Status add_origins(std::string_view text);
  Status settle_access(bool is_insecure);
  Status check_models(const CommandLine& line) const;
};

}  // namespace keel::cli
