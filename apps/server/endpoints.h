#pragma once

#include "server/call.h"
#include "server/dispatcher.h"
#include "server/fields.h"
#include "server/openai/response_store.h"
#include "server/writer.h"

// Each endpoint translates the body of a request into a call. After a failure, `fields.current()` names the
// field at fault.

namespace keel::server {

struct Caller {
  const ServedModel& served;
  ResponseStore& responses;
  std::string_view key;  ///< The API key that it has sent.
};

using Endpoint = Result<Call> (*)(const Caller& caller, Fields& fields);

// OpenAI's
Result<Call> read_chat_completion(const Caller& caller, Fields& fields);
Result<Call> read_completion(const Caller& caller, Fields& fields);
Result<Call> read_response(const Caller& caller, Fields& fields);
Result<Call> count_response_tokens(const Caller& caller, Fields& fields);
Result<Call> read_embeddings(const Caller& caller, Fields& fields);

// Anthropic's
Result<Call> read_message(const Caller& caller, Fields& fields);
Result<Call> count_message_tokens(const Caller& caller, Fields& fields);

// llama-server's
Result<Call> read_plain_completion(const Caller& caller, Fields& fields);
Result<Call> read_infill(const Caller& caller, Fields& fields);
Result<Call> read_rerank(const Caller& caller, Fields& fields);
Result<Call> tokenize(const Caller& caller, Fields& fields);
Result<Call> detokenize(const Caller& caller, Fields& fields);
Result<Call> apply_template(const Caller& caller, Fields& fields);
JsonValue list_adapters(const ServedModel& served);
JsonValue properties(const ServedModel& served, const Activity& activity);

// Parts of those that others share.

/// The messages, tools and reasoning of a chat completion.
Result<ChatRequest> read_conversation(const ServedModel& served, Fields& fields, GenerationRequest& request);
/// `prompt`, as texts or token ids. `texts` gets the text of each.
Status read_prompts(const ServedModel& served, Fields& fields, Call& call,
                    std::vector<std::string>* texts = nullptr);

}  // namespace keel::server
