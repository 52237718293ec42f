// The parts of an input are a text, a tokenizer.json, and the files beside it.

#include "inputs.h"
#include "keel/base/log.h"
#include "models/hf/tokenizer.h"
#include "models/vocabulary.h"
#include "support/temp_dir.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace keel;
  using namespace keel::test;
  static const TempDir folder;
  set_log_sink([](LogLevel, std::string_view) {});
  std::vector<std::string> parts = parts_of(as_text(data, size));
  parts.resize(4, "{}");
  folder.write("tokenizer.json", parts[1]);
  folder.write("tokenizer_config.json", parts[2]);
  folder.write("special_tokens_map.json", parts[3]);
  formats::Metadata metadata;
  if (!accepted(models::import_hf_tokenizer(folder.path(), 300, metadata))) return 0;
  const Result<text::Tokenizer> tokenizer = models::load_tokenizer(metadata);
  if (!accepted(tokenizer.status())) return 0;
  for (const bool parse_special : {false, true}) {
    const auto ids = tokenizer->encode(parts[0], {.parse_special = parse_special});
    if (!accepted(ids.status())) continue;
    for (const text::TokenId id : *ids)
      require(id >= 0 && std::cmp_less(id, tokenizer->size()), "an id is a token");
    static_cast<void>(tokenizer->decode(*ids, parse_special));
  }
  return 0;
}
