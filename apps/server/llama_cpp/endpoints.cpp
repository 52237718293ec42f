// The paths that llama-server has of its own.

#include "server/endpoints.h"

#include <filesystem>

#include "base/errors.h"
#include "base/utf8.h"
#include "chat/chat_template.h"
#include "keel/base/version.h"
#include "runtime/model_state.h"
#include "server/llama_cpp/infill.h"
#include "server/parameters.h"

namespace keel::server {
namespace {

class PlainWriter final : public Writer {
 public:
  PlainWriter(const ServedModel& model, const Call& call) : Writer(model, call, "cmpl-") {}

  JsonValue whole() const override {
    return {{"index", 0},
            {"content", text_},
            {"stop", true},
            {"model", served.name},
            {"stop_type", is_cut_off(finish_)            ? "limit"
                          : finish_ == Finish::kStopText ? "word"
                                                         : "eos"},
            {"stopping_word", stop_text_},
            {"truncated", finish_ == Finish::kContextFull},
            {"tokens_predicted", usage.generated},
            {"tokens_evaluated", usage.prompt},
            {"tokens_cached", usage.cached},
            {"timings", timings()}};
  }

 private:
  void write(const Generated& generated) override {
    if (!streams) text_ += generated.text;
    if (!generated.text.empty()) emit({{"index", 0}, {"content", generated.text}, {"stop", false}});
    finish_ = generated.finish;
    stop_text_ = generated.stop_text;
    if (is_finished()) emit(whole());
  }

  std::string text_;
  std::string stop_text_;
  Finish finish_ = Finish::kNotYet;
};

Result<Call> plain_call(const ServedModel& served, Fields& fields, Call call) {
  if (call.prompts.size() > 1) return fields.wrong("a single prompt here; /v1/completions takes several");
  KEEL_TRY(read_settings(fields, served.model, call));
  for (const std::string_view name : {"n", "n_cmpl"}) KEEL_TRY(fields.read(name, call.copies, 1, 1));
  std::string json_schema;
  std::string gbnf;
  KEEL_TRY(read_form(fields, fields.take("response_format"), json_schema, gbnf));
  KEEL_ASSIGN(call.request.grammar, compile_form(json_schema, gbnf));
  KEEL_TRY(fields.check_the_rest());
  call.writer = std::make_shared<PlainWriter>(served, call);
  return call;
}

}  // namespace

Result<Call> read_plain_completion(const Caller& caller, Fields& fields) {
  Call call{caller.served.defaults};
  KEEL_TRY(read_prompts(caller.served, fields, call));
  return plain_call(caller.served, fields, std::move(call));
}

Result<Call> read_infill(const Caller& caller, Fields& fields) {
  Infill infill;
  std::string typed;
  KEEL_TRY(fields.read("input_suffix", infill.suffix));
  KEEL_TRY(fields.read("prompt", typed));
  for (const Json& other : fields.take("input_extra").elements()) {
    if (!other["text"].string()) return fields.wrong("an array of objects with a 'text' and a 'filename'");
    infill.others.push_back({text_of(other["filename"]), text_of(other["text"])});
  }
  if (!fields.take("input_prefix").string()) return fields.wrong("a string");
  infill.prefix = text_of(fields.take("input_prefix")) + typed;
  Call call{caller.served.defaults};
  KEEL_ASSIGN(call.prompts.emplace_back(), infill_prompt(caller.served, infill));
  return plain_call(caller.served, fields, std::move(call));
}

Result<Call> tokenize(const Caller& caller, Fields& fields) {
  constexpr std::int32_t kMostTokens = 1 << 21;
  const Model& model = caller.served.model;
  std::string content;
  TokenizeOptions options{.add_special = false, .context_length = kMostTokens};
  bool with_pieces = false;
  KEEL_TRY(fields.read("add_special", options.add_special));
  KEEL_TRY(fields.read("parse_special", options.parse_special));
  KEEL_TRY(fields.read("with_pieces", with_pieces));
  KEEL_TRY(fields.read("content", content));
  KEEL_TRY(fields.check_the_rest());
  KEEL_ASSIGN(const std::vector<Token> tokens, model.tokenize(content, options));
  Call call{.reply = {{"tokens", with_pieces ? JsonValue::array() : JsonValue(tokens)}}};
  for (const Token token : with_pieces ? std::span(tokens) : std::span<const Token>()) {
    const std::string_view piece = model.piece(token, true);
    const bool is_text = text::valid_utf8_prefix(piece) == piece.size();
    call.reply["tokens"].push_back(
        JsonValue{{"id", token},
                  {"piece", is_text ? JsonValue(piece)
                                    : JsonValue(std::vector<std::uint8_t>(piece.begin(), piece.end()))}});
  }
  return call;
}

Result<Call> detokenize(const Caller& caller, Fields& fields) {
  const Json ids = fields.take("tokens");
  if (!ids.is_array()) return fields.wrong("an array of token ids");
  KEEL_ASSIGN(const std::vector<Token> tokens, tokens_in(ids, caller.served.model));
  KEEL_ASSIGN(const std::string content, caller.served.model.detokenize(tokens, true));
  return Call{.reply = {{"content", content}}};
}

Result<Call> apply_template(const Caller& caller, Fields& fields) {
  GenerationRequest request = caller.served.defaults;
  KEEL_ASSIGN(ChatRequest chat, read_conversation(caller.served, fields, request));
  if (chat.messages.empty()) return fields.wrong("an array of at least one message");
  if (request.reasoning_budget == 0) chat.reasons = false;
  KEEL_ASSIGN(const std::string prompt, render_prompt(caller.served.model, chat));
  return Call{.reply = {{"prompt", prompt}}};
}

JsonValue list_adapters(const ServedModel& served) {
  JsonValue list = JsonValue::array();
  for (const auto& [path, scale] : served.model.info().adapters) {
    // Like the model's, the folder of an adapter is no business of a client's.
    const std::filesystem::path whole = path;
    const std::string name = (whole.has_filename() ? whole : whole.parent_path()).filename();
    list.push_back(JsonValue{{"id", list.size()}, {"path", name}, {"scale", json_number(scale)}});
  }
  return list;
}

JsonValue properties(const ServedModel& served, const Activity& activity) {
  const SamplerOptions& sampling = served.defaults.sampling;
  const JsonValue parameters = {{"n_predict", served.defaults.max_tokens},
                                {"temperature", json_number(sampling.temperature)},
                                {"top_k", sampling.top_k},
                                {"top_p", json_number(sampling.top_p)},
                                {"min_p", json_number(sampling.min_p)},
                                {"repeat_penalty", json_number(sampling.repeat_penalty)},
                                {"repeat_last_n", sampling.repeat_last_n},
                                {"presence_penalty", json_number(sampling.presence_penalty)},
                                {"frequency_penalty", json_number(sampling.frequency_penalty)}};
  const Result<chat::ChatTemplate> own = chat::ChatTemplate::choose(served.model, served.chat.options, false);
  const text::Tokenizer& tokenizer = *engine::ModelState::of(served.model).tokenizer;
  return {{"default_generation_settings", {{"n_ctx", activity.generator.length}, {"params", parameters}}},
          {"total_slots", activity.slots},
          {"model_alias", served.name},
          {"model_path", served.name},
          {"modalities", {{"vision", false}, {"audio", false}}},
          {"chat_template", own.ok() ? own->source() : ""},
          {"bos_token", tokenizer.piece(tokenizer.bos(), true)},
          {"eos_token", tokenizer.piece(tokenizer.eos(), true)},
          {"build_info", "keel-" KEEL_VERSION}};
}

}  // namespace keel::server
