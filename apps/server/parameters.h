#pragma once

#include "server/call.h"
#include "server/fields.h"

// The parts of requests that several APIs share. Each API also takes the others' spellings of them.

namespace keel::server {

/// Limits, sampling, caching, stop texts and `stream`.
Status read_settings(Fields& fields, const Model& model, Call& call);
/// The switches, levels and budgets of reasoning, and the template's variables.
Status read_reasoning(Fields& fields, ChatRequest& chat, GenerationRequest& request);
/// The form of the content: from `format`, which the caller has just taken, or from llama.cpp's fields.
Status read_form(Fields& fields, const Json& format, std::string& json_schema, std::string& gbnf);
/// That form for a request without messages.
Result<std::optional<Grammar>> compile_form(const std::string& json_schema, const std::string& gbnf);

/// Adds an object with a name, a description, a schema under this key, and `strict`.
Status add_tool(const Json& function, std::string_view schema_key, ChatRequest& chat,
                std::string_view prefix = {});
/// `mode` must be "auto", "none" or "required". If there are names, only those tools may be called.
Status choose_tools(Fields& fields, std::string_view mode, std::span<const std::string> names,
                    ChatRequest& chat);

/// A string, or an array of parts that are text. Parts that are reasoning are refused unless they can be
/// appended to `reasoning`.
Result<std::string> read_text(const Json& content, std::string* reasoning = nullptr);
/// The same for a tool's result. An agent sends that again in every turn, so refusing an image in it would
/// end the session. The model is told that it has been left out.
Result<std::string> read_result(const Json& content);
Result<std::vector<Token>> tokens_in(const Json& ids, const Model& model);

/// Checks the remaining fields, and gives the call the chat's prompt and grammar.
Status prepare(const ServedModel& served, Fields& fields, ChatRequest& chat, std::string_view messages_name,
               Call& call);

}  // namespace keel::server
