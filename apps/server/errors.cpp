#include "server/errors.h"

#include "keel/base/cause.h"

namespace keel::server {
namespace {

constexpr std::string_view kTooLong = "context_length_exceeded";

}  // namespace

ApiError ApiError::of_request(const Status& failure, std::string_view param) {
  if (failure.code() == StatusCode::kOutOfMemory) return of_generation(failure);
  const Status told = failure.cause() == Cause::kNoChatTemplate
                          ? failure.with_remedy(" (start the server with --chat-template-file)")
                          : failure;
  const std::string_view code = failure.cause() == Cause::kPromptTooLong     ? kTooLong
                                : failure.code() == StatusCode::kUnsupported ? "unsupported_parameter"
                                : param == "previous_response_id"            ? "previous_response_not_found"
                                                                             : "";
  return {400, std::string(told.message()), std::string(param), std::string(code)};
}

ApiError ApiError::of_generation(const Status& failure) {
  constexpr int kClientHasLeft = 499;
  const std::string message(failure.message());
  if (failure.cause() == Cause::kTextTooLong)
    return {400, std::string(failure.with_remedy(R"( ("truncate": true))").message()), "input",
            std::string(kTooLong)};
  if (failure.cause() == Cause::kForeignTokens)
    return {400, message + " With LangChain's OpenAIEmbeddings, set check_embedding_ctx_length=False.",
            "input"};
  switch (failure.code()) {
    case StatusCode::kInvalidArgument:
    case StatusCode::kOutOfRange:
    case StatusCode::kUnsupported: return {400, message};
    case StatusCode::kOutOfMemory:
    case StatusCode::kUnavailable: return {503, message};
    case StatusCode::kCancelled: return {kClientHasLeft, message};
    default: return {500, message};
  }
}

JsonValue ApiError::for_openai() const {
  const auto or_null = [](const std::string& text) { return text.empty() ? JsonValue() : JsonValue(text); };
  const char* type = status >= 500   ? "server_error"
                     : status == 429 ? "rate_limit_error"
                                     : "invalid_request_error";
  return {
      {"error", {{"message", message}, {"type", type}, {"param", or_null(param)}, {"code", or_null(code)}}}};
}

JsonValue ApiError::for_anthropic() const {
  const char* type = status >= 500 ? "api_error" : "invalid_request_error";
  for (const auto& [own, name] : {std::pair{401, "authentication_error"},
                                  {403, "permission_error"},
                                  {404, "not_found_error"},
                                  {413, "request_too_large"},
                                  {429, "rate_limit_error"},
                                  {503, "overloaded_error"}}) {
    if (status == own) type = name;
  }
  // Claude Code compacts its conversation when it reads these words.
  return {{"type", "error"},
          {"error",
           {{"type", type}, {"message", code == kTooLong ? "prompt is too long: " + message : message}}}};
}

}  // namespace keel::server
