#include "hub/refusal.h"

#include "base/errors.h"
#include "base/strings.h"

namespace keel::hub {

std::string describe(const Response& response) {
  std::string_view words = response.header("x-error-message");
  if (words.empty()) words = trim(response.error_text);
  if (words.empty() || words.starts_with('<')) return fmt::format("HTTP {}", response.code);
  return fmt::format("HTTP {}: {}", response.code, printable(words));
}

Status explain_refusal(const Response& response, std::string_view repository, bool sent_token) {
  const std::string_view token_advice = sent_token
                                            ? "check that your token (HF_TOKEN) is valid and has access"
                                            : "set HF_TOKEN to a token that has access";
  const std::string_view kind = response.header("x-error-code");
  if (kind == "GatedRepo") {
    return error(StatusCode::kNotFound,
                 "the model is gated (HTTP {}). Accept its terms at https://huggingface.co/{}, and {}.",
                 response.code, repository, token_advice);
  }
  if (kind == "EntryNotFound" || kind == "RevisionNotFound") {
    return error(StatusCode::kNotFound, "not found on the hub ({})", describe(response));
  }
  // The hub answers 401 for a repository that does not exist, so as not to give away private ones.
  // scripts/run looks for this wording.
  if (response.code == 401 || response.code == 403 || response.code == 404) {
    return error(
        StatusCode::kNotFound,
        "not found: the hub does not serve this model ({}). Check the spelling; if it is private, {}.",
        describe(response), token_advice);
  }
  return error(StatusCode::kIoError, "the hub answered {}", describe(response));
}

}  // namespace keel::hub
