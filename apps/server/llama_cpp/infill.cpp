#include "server/llama_cpp/infill.h"

#include "base/errors.h"
#include "chat/chat_template.h"
#include "runtime/model_state.h"

namespace keel::server {
namespace {

/// A GGUF file may name the token. Otherwise it is found by its spelling.
std::optional<Token> find_marker(const Model& model, std::initializer_list<std::string_view> keys,
                                 std::initializer_list<std::string_view> spellings) {
  const engine::ModelState& state = engine::ModelState::of(model);
  for (const std::string_view key : keys) {
    const Result<std::int64_t> id =
        state.model.file().metadata().integer(fmt::format("tokenizer.ggml.{}_token_id", key));
    if (id.ok() && *id >= 0 && *id < model.info().vocab_size) return static_cast<Token>(*id);
  }
  for (const std::string_view spelling : spellings) {
    const Result<std::vector<Token>> tokens = model.tokenize(spelling, {.add_special = false});
    if (tokens.ok() && chat::is_token(*state.tokenizer, spelling)) return tokens->front();
  }
  return std::nullopt;
}

}  // namespace

Result<std::vector<Token>> infill_prompt(const ServedModel& served, const Infill& infill) {
  const Model& model = served.model;
  const auto prefix = find_marker(
      model, {"fim_pre", "prefix"},
      {"<|fim_prefix|>", "<fim_prefix>", "<fim-prefix>", "<｜fim▁begin｜>", "<PRE>", "<|code_prefix|>"});
  const auto suffix = find_marker(
      model, {"fim_suf", "suffix"},
      {"<|fim_suffix|>", "<fim_suffix>", "<fim-suffix>", "<｜fim▁hole｜>", "<SUF>", "<|code_suffix|>"});
  const auto middle = find_marker(
      model, {"fim_mid", "middle"},
      {"<|fim_middle|>", "<fim_middle>", "<fim-middle>", "<｜fim▁end｜>", "<MID>", "<|code_middle|>"});
  const auto repository = find_marker(model, {"fim_rep"}, {"<|repo_name|>", "<|fim_repo|>", "<reponame>"});
  const auto file = find_marker(model, {"fim_sep"}, {"<|file_sep|>"});
  if (!prefix || !suffix || !middle)
    return Status(StatusCode::kUnsupported, "this model has no tokens for filling in the middle of a text");

  std::vector<Token> prompt;
  const auto add = [&](std::optional<Token> marker, std::string_view text) -> Status {
    if (marker) prompt.push_back(*marker);
    KEEL_ASSIGN(const auto tokens,
                model.tokenize(
                    text, {.add_special = false, .parse_special = false, .context_length = served.length}));
    prompt.insert(prompt.end(), tokens.begin(), tokens.end());
    return {};
  };
  KEEL_TRY(add(model.info().first_token, {}));
  if (repository && file && !infill.others.empty()) KEEL_TRY(add(repository, "project\n"));
  for (const auto& [name, text] : infill.others)
    KEEL_TRY(add(file, fmt::format("{}\n{}{}", name, text, file ? "" : "\n\n")));
  if (file && !infill.others.empty()) KEEL_TRY(add(file, "file\n"));
  KEEL_TRY(add(prefix, infill.prefix));
  KEEL_TRY(add(suffix, infill.suffix));
  prompt.push_back(*middle);
  return prompt;
}

}  // namespace keel::server
