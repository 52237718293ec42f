#include "server/openai/call.h"

#include <algorithm>
#include <limits>

#include "base/errors.h"
#include "base/strings.h"

namespace keel::server {
namespace {

constexpr std::int32_t kMostAlternatives = 20;
constexpr std::size_t kMostSaltBytes = 1024;
constexpr std::int32_t kTokensOfAText = 16;  // OpenAI's default for /v1/completions.

std::optional<Token> token_in(std::optional<std::int64_t> id, const Model& model) {
  return id && *id >= 0 && *id < model.info().vocab_size ? std::optional(static_cast<Token>(*id))
                                                         : std::nullopt;
}

Status read_biases(Fields& fields, const Model& model, SamplerOptions& sampling) {
  const Json biases = fields.take("logit_bias");
  const std::string expected =
      fmt::format("an object from token ids below {} to numbers from -100 to 100", model.info().vocab_size);
  if (!biases.is_null() && !biases.is_object()) return fields.wrong(expected);
  for (const auto& [id, bias] : biases.members()) {
    const std::optional<Token> token = token_in(parse_number<std::int64_t>(id), model);
    if (!token || !bias.real() || std::abs(*bias.real()) > 100) return fields.wrong(expected);
    sampling.logit_bias.push_back({*token, static_cast<float>(*bias.real())});
  }
  bool ignores_end = false;
  KEEL_TRY(fields.read("ignore_eos", ignores_end));
  for (const Token token : ignores_end ? model.info().end_tokens : std::vector<Token>())
    sampling.logit_bias.push_back({token, -std::numeric_limits<float>::infinity()});
  return {};
}

Status read_sampling(Fields& fields, const Model& model, SamplerOptions& sampling) {
  KEEL_TRY(fields.read("temperature", sampling.temperature, 0, 2));
  KEEL_TRY(fields.read("top_p", sampling.top_p, 0, 1));
  KEEL_TRY(fields.read("min_p", sampling.min_p, 0, 1));
  KEEL_TRY(fields.read("top_k", sampling.top_k, -1));
  KEEL_TRY(fields.read("frequency_penalty", sampling.frequency_penalty, -2, 2));
  KEEL_TRY(fields.read("presence_penalty", sampling.presence_penalty, -2, 2));
  KEEL_TRY(fields.read("repeat_last_n", sampling.repeat_last_n, -1));
  for (const std::string_view name : {"repeat_penalty", "repetition_penalty"})
    KEEL_TRY(fields.read(name, sampling.repeat_penalty, 0.01F, 100));
  if (const Json seed = fields.take("seed"); !seed.is_null()) {
    sampling.seed = seed.integer() ? static_cast<std::uint64_t>(*seed.integer())
                                   : parse_number<std::uint64_t>(seed.text());
    if (!sampling.seed) return fields.wrong("a whole number of 64 bits");
    if (seed.integer() == -1) sampling.seed.reset();
  }
  return read_biases(fields, model, sampling);
}

Status read_stops(Fields& fields, std::vector<std::string>& stops) {
  const Json given = fields.take("stop");
  if (given.is_null()) return {};
  for (const Json& stop : given.is_array() ? given.elements() : std::vector{given}) {
    if (!stop.string()) return fields.wrong("a string or an array of strings");
    if (!stop.string()->empty()) stops.emplace_back(*stop.string());
  }
  return {};
}

Status read_caching(Fields& fields, GenerationRequest& request) {
  KEEL_TRY(fields.read("cache_prompt", request.shares_cache));
  const Json salt = fields.take("cache_salt");
  if (!salt.is_null() && (!salt.string() || salt.string()->size() > kMostSaltBytes))
    return fields.wrong(fmt::format("a string of up to {} bytes", kMostSaltBytes));
  request.cache_salt = salt.string().value_or("");
  return {};
}

Status read_logprobs(Fields& fields, Call& call) {
  if (!call.is_chat) return fields.read("logprobs", call.request.logprobs, 0, kMostAlternatives);
  bool is_wanted = false;
  std::int32_t alternatives = 0;
  KEEL_TRY(fields.read("logprobs", is_wanted));
  KEEL_TRY(fields.read("top_logprobs", alternatives, 0, kMostAlternatives));
  if (alternatives > 0 && !is_wanted) return {kInvalid, "'top_logprobs' needs 'logprobs' to be true"};
  if (is_wanted) call.request.logprobs = alternatives;
  return {};
}

Status read_streaming(Fields& fields, Call& call) {
  KEEL_TRY(fields.read("stream", call.streams));
  const Json options = fields.take("stream_options");
  const Json usage = options["include_usage"];
  if ((!options.is_null() && !options.is_object()) || (!usage.is_null() && !usage.boolean()))
    return fields.wrong(R"(an object such as {"include_usage": true})");
  call.streams_usage = usage.boolean() == true;
  return {};
}

/// The schema of the answer; null for any text.
Result<Json> read_format(Fields& fields) {
  const Json format = fields.take("response_format");
  const std::optional<std::string_view> type = format["type"].string();
  if (format.is_null() || type == "text") return Json();
  // llama-server has it one level up.
  Json schema = format.contains("schema") ? format["schema"] : format["json_schema"]["schema"];
  if (type == "json_object")
    return schema.is_null() ? Json::parse_message(R"({"type": "object"})", "", 2) : schema;
  if (type == "json_schema" && !schema.is_null()) return schema;
  return fields.wrong(
      R"(of the type "text", "json_object" or "json_schema", the last with json_schema.schema)");
}

Status read_prompts(const ServedModel& served, Fields& fields, Call& call) {
  constexpr std::string_view kExpected =
      "a string, an array of the model's token ids, or an array of up to 128 of either";
  const Json given = fields.take("prompt");
  std::vector<Json> prompts = given.elements();
  if (prompts.empty() || prompts.front().real()) prompts = {given};
  if (std::ssize(prompts) > kMostChoices) return fields.wrong(kExpected);
  for (const Json& prompt : prompts) {
    std::vector<Token>& tokens = call.prompts.emplace_back();
    if (prompt.string()) {
      KEEL_ASSIGN(tokens, served.model.tokenize(*prompt.string(), {.context_length = served.length}));
    } else if (!prompt.is_array()) {
      return fields.wrong(kExpected);
    }
    for (const Json& id : prompt.elements()) {
      const std::optional<Token> token = token_in(id.integer(), served.model);
      if (!token) return fields.wrong(kExpected);
      tokens.push_back(*token);
    }
    if (std::ssize(tokens) > served.length) break;  // The caller will refuse this one.
  }
  return {};
}

}  // namespace

std::vector<GenerationRequest> Call::requests() const {
  std::vector<GenerationRequest> all(choices(), request);
  for (std::size_t i = 0; i < all.size(); ++i) {
    all[i].prompt = prompts[i / copies];
    if (request.sampling.seed) all[i].sampling.seed = *request.sampling.seed + i % copies;
  }
  return all;
}

Result<Call> read_call(const ServedModel& served, Fields& fields, bool is_chat) {
  Call call{.is_chat = is_chat, .request = served.defaults};
  GenerationRequest& request = call.request;
  if (!is_chat && request.max_tokens < 0) request.max_tokens = kTokensOfAText;
  for (const std::string_view name : {"n_predict", "max_tokens", "max_completion_tokens"})
    KEEL_TRY(fields.read(name, request.max_tokens, -1));
  KEEL_TRY(fields.read("n", call.copies, 1, kMostChoices));
  KEEL_TRY(read_sampling(fields, served.model, request.sampling));
  // A request that gives llama.cpp's window asks for llama.cpp's penalties.
  if (!fields.take("repeat_last_n").is_null()) request.openai_penalties = false;
  KEEL_TRY(read_caching(fields, request));
  KEEL_TRY(read_logprobs(fields, call));
  KEEL_TRY(read_streaming(fields, call));
  KEEL_TRY(read_stops(fields, request.stop));
  KEEL_ASSIGN(const Json schema, read_format(fields));
  if (!schema.is_null()) {
    KEEL_ASSIGN(request.grammar, Grammar::from_json_schema(schema.text()));
  }
  KEEL_TRY(is_chat ? read_conversation(served, fields, schema, call) : read_prompts(served, fields, call));
  KEEL_TRY(fields.refuse_the_rest());
  return call;
}

}  // namespace keel::server
