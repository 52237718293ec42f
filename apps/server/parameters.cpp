#include "server/parameters.h"

#include <algorithm>
#include <limits>

#include "base/errors.h"
#include "base/json_value.h"
#include "base/strings.h"
#include "keel/base/cause.h"

namespace keel::server {
namespace {

constexpr std::size_t kMostSaltBytes = 1024;
constexpr std::size_t kMostTools = 1024;
constexpr std::size_t kLongestName = 256;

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

Status read_stops(Fields& fields, std::string_view name, std::vector<std::string>& stops) {
  const Json given = fields.take(name);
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

/// As in llama-server, an adapter that the list leaves out does not apply, and an empty list changes nothing.
Status read_adapters(Fields& fields, const Model& model, GenerationRequest& request) {
  const Json given = fields.take("lora");
  const std::int64_t count = std::ssize(model.info().adapters);
  const auto wrong = [&] {
    return fields.wrong(
        count == 0 ? "empty, since the server has no adapters"
                   : fmt::format(R"(a list such as [{{"id": 0, "scale": 0.5}}], with ids below {})", count));
  };
  if (!given.is_null() && !given.is_array()) return wrong();
  for (const Json& entry : given.elements()) {
    const std::int64_t id = entry["id"].integer().value_or(-1);
    const std::optional<double> scale = entry["scale"].real();
    if (id < 0 || id >= count || !scale) return wrong();
    request.adapter_scales.resize(model.info().adapters.size());
    request.adapter_scales[id] = static_cast<float>(*scale);
  }
  return {};
}

/// A switch, or the name of a level.
Status read_switch(Fields& fields, const Json& value, ChatRequest& chat) {
  if (value.boolean()) chat.reasons = value.boolean();
  if (value.string()) chat.reasoning_effort = *value.string();
  if (value.string()) chat.reasons.reset();
  return value.is_null() || value.boolean() || value.string()
             ? Status()
             : fields.wrong("true, false or a level such as \"low\"");
}

Status read_budget(Fields& fields, const Json& value, GenerationRequest& request) {
  if (!value.is_null() && value.integer().value_or(-2) < -1)
    return fields.wrong("given with a budget that is a whole number from -1 on");
  if (value.integer())
    request.reasoning_budget = static_cast<std::int32_t>(std::min<std::int64_t>(*value.integer(), INT32_MAX));
  return {};
}

/// The server's variables, and then the request's.
Status read_variables(Fields& fields, ChatRequest& chat) {
  const Json given = fields.take("chat_template_kwargs");
  if (given.is_null()) return {};
  if (!given.is_object()) return fields.wrong("an object");
  const std::string& own = chat.options.variables;
  KEEL_ASSIGN(const Json defaults,
              Json::parse_message(own.empty() ? "{}" : own, "the template's variables", Json::kMaxBytes));
  JsonValue variables = defaults.value();
  for (const auto& [name, value] : given.members()) variables[std::string(name)] = value.value();
  chat.options.variables = to_json_text(variables);
  if (given.contains("enable_thinking") || given.contains("thinking")) chat.reasons.reset();
  if (given.contains("enable_thinking") || given.contains("thinking") || given.contains("reasoning_effort"))
    chat.reasoning_effort.clear();
  return {};
}

}  // namespace

Result<std::vector<Token>> tokens_in(const Json& ids, const Model& model) {
  std::vector<Token> tokens;
  for (const Json& id : ids.elements()) {
    const std::optional<Token> token = token_in(id.integer(), model);
    if (!token)
      return error(kInvalid, "{} is not the id of one of the model's {} tokens", id.excerpt(),
                   model.info().vocab_size);
    tokens.push_back(*token);
  }
  return tokens;
}

Status read_settings(Fields& fields, const Model& model, Call& call) {
  GenerationRequest& request = call.request;
  for (const std::string_view name :
       {"n_predict", "max_tokens", "max_completion_tokens", "max_output_tokens"})
    KEEL_TRY(fields.read(name, request.max_tokens, -1));
  KEEL_TRY(read_sampling(fields, model, request.sampling));
  // A request that gives llama.cpp's window asks for llama.cpp's penalties.
  if (!fields.take("repeat_last_n").is_null()) request.openai_penalties = false;
  KEEL_TRY(read_caching(fields, request));
  KEEL_TRY(read_adapters(fields, model, request));
  for (const std::string_view name : {"stop", "stop_sequences"})
    KEEL_TRY(read_stops(fields, name, request.stop));
  return fields.read("stream", call.streams);
}

Status read_reasoning(Fields& fields, ChatRequest& chat, GenerationRequest& request) {
  for (const std::string_view name : {"think", "enable_thinking", "reasoning_effort"})
    KEEL_TRY(read_switch(fields, fields.take(name), chat));
  for (const std::string_view name : {"reasoning", "thinking"}) {
    const Json given = fields.take(name);
    if (!given.is_object()) KEEL_TRY(read_switch(fields, given, chat));
    for (const std::string_view key : {"effort", "enabled"}) KEEL_TRY(read_switch(fields, given[key], chat));
    if (given["type"].string()) chat.reasons = given["type"].string() != "disabled";
    for (const std::string_view key : {"budget_tokens", "max_tokens"})
      KEEL_TRY(read_budget(fields, given[key], request));
  }
  for (const std::string_view name : {"reasoning_budget", "reasoning_budget_tokens", "thinking_budget",
                                      "thinking_budget_tokens", "thinking_token_budget"})
    KEEL_TRY(read_budget(fields, fields.take(name), request));
  if (const std::string format = text_of(fields.take("reasoning_format"));
      format == "none" || format == "deepseek-legacy" || format == "raw")
    return {
        StatusCode::kUnsupported,
        "'reasoning_format' is supported only as \"auto\": reasoning is always kept apart from the content"};
  return read_variables(fields, chat);
}

Status read_form(Fields& fields, const Json& format, std::string& json_schema, std::string& gbnf) {
  const std::optional<std::string_view> type = format["type"].string();
  const Json schema = format.contains("schema") ? format["schema"] : format["json_schema"]["schema"];
  if (type == "json_object" || (type == "json_schema" && !schema.is_null())) {
    json_schema = schema.is_null() ? R"({"type": "object"})" : schema.text();
  } else if (!format.is_null() && type != "text") {
    return fields.wrong(R"(of the type "text", "json_object" or "json_schema", the last with a schema)");
  }
  std::string blamed = fields.current();
  if (const Json own = fields.take("json_schema"); !own.is_null())
    std::tie(json_schema, blamed) = std::pair(own.text(), fields.current());
  KEEL_TRY(fields.read("grammar", gbnf));
  if (!json_schema.empty() && !gbnf.empty())
    return {kInvalid, "an answer can follow a schema or a 'grammar', but not both"};
  if (gbnf.empty()) fields.blame(blamed);
  return {};
}

Result<std::optional<Grammar>> compile_form(const std::string& json_schema, const std::string& gbnf) {
  if (json_schema.empty() && gbnf.empty()) return std::optional<Grammar>();
  KEEL_ASSIGN(Grammar grammar,
              gbnf.empty() ? Grammar::from_json_schema(json_schema) : Grammar::from_gbnf(gbnf));
  return std::optional(std::move(grammar));
}

Status add_tool(const Json& function, std::string_view schema_key, ChatRequest& chat,
                std::string_view prefix) {
  const std::string name = std::string(prefix) + text_of(function["name"]);
  const Json schema = function[schema_key];
  if (name.size() == prefix.size() || name.size() > kLongestName ||
      (!schema.is_null() && !schema.is_object()))
    return error(kInvalid, "each of 'tools' needs a name of up to {} bytes, and an object as its '{}'",
                 kLongestName, schema_key);
  if (chat.tools.size() == kMostTools) return error(kInvalid, "there may be up to {} 'tools'", kMostTools);
  chat.tools.push_back({name, text_of(function["description"]), schema.is_null() ? "" : schema.text(),
                        function["strict"].boolean() == true});
  return {};
}

Status choose_tools(Fields& fields, std::string_view mode, std::span<const std::string> names,
                    ChatRequest& chat) {
  if (mode == "none") chat.tools.clear();
  chat.must_call = mode == "required";
  for (Tool& tool : chat.tools) tool.is_allowed = names.empty() || std::ranges::count(names, tool.name) > 0;
  const bool can_call = std::ranges::any_of(chat.tools, &Tool::is_allowed);
  if (mode == "none" || (mode == "auto" && (can_call || names.empty())) || (chat.must_call && can_call))
    return {};
  return fields.wrong("a way of choosing that this API has, and may name only tools of the request");
}

Result<std::string> read_text(const Json& content, std::string* reasoning) {
  if (content.is_null() || content.string()) return text_of(content);
  if (!content.is_array()) return Status(kInvalid, "content must be a string or an array of parts");
  std::vector<std::string> texts;
  for (const Json& part : content.elements()) {
    const std::string type = text_of(part["type"]);
    if (reasoning != nullptr && (type == "thinking" || type == "reasoning")) {
      KEEL_ASSIGN(const std::string thought, read_text(part[part.contains(type) ? type : "text"]));
      *reasoning += thought;
      continue;
    }
    const Json text = part[type == "refusal" ? "refusal" : "text"];
    if (type != "text" && !type.ends_with("_text") && type != "refusal")
      return error(StatusCode::kUnsupported, "content of the type {} is not supported, only text",
                   part["type"].excerpt());
    if (!text.string()) return Status(kInvalid, "a part's 'text' must be a string");
    texts.push_back(text_of(text));
  }
  return join(texts, "\n");
}

Result<std::string> read_result(const Json& content) {
  if (!content.is_array()) return read_text(content);
  std::vector<std::string> texts;
  for (const Json& part : content.elements()) {
    const std::string type = text_of(part["type"]);
    const Json text = part[type == "tool_reference" ? "tool_name" : "text"];
    if (!text.string()) note_ignored("a tool's result of the type", type);
    texts.push_back(text.string() ? text_of(text)
                                  : fmt::format("[The {} here is left out, because you can read only text.]",
                                                printable(type)));
  }
  return join(texts, "\n");
}

Status prepare(const ServedModel& served, Fields& fields, ChatRequest& chat, std::string_view messages_name,
               Call& call) {
  KEEL_TRY(fields.check_the_rest());
  fields.blame(messages_name);
  if (chat.messages.empty()) return fields.wrong("given with at least one message");
  chat.options.context_length = served.length;
  if (call.request.reasoning_budget == 0) chat.reasons = false;
  Result<GenerationRequest> request = prepare_chat(served.model, chat, call.request);
  if (!request.ok() && request.status().cause() != Cause::kPromptTooLong && !chat.tools.empty() &&
      render_prompt(served.model, chat).ok())
    fields.blame("tools");
  KEEL_TRY(request.status());
  call.prompts = {std::exchange(request->prompt, {})};
  call.request = *std::move(request);
  return {};
}

}  // namespace keel::server
