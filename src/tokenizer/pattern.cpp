#include "tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>

#include "base/errors.h"

namespace keel::text {

Result<Pattern> Pattern::compile(std::string_view source) {
  const std::string limited = "(*LIMIT_MATCH=100000)" + std::string(source);
  int failure = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(limited.data()), limited.size(), 0, &failure,
                                   &offset, nullptr);
  if (failure == PCRE2_ERROR_HEAP_FAILED) return Status(StatusCode::kOutOfMemory, "out of memory");
  if (code == nullptr) {
    std::array<PCRE2_UCHAR, 256> message{};
    pcre2_get_error_message(failure, message.data(), message.size());
    return error(kInvalid, "'{}' is not a regular expression: {}", printable(source),
                 reinterpret_cast<const char*>(message.data()));
  }
  Pattern pattern;
  pattern.code_ = std::shared_ptr<pcre2_code>(code, pcre2_code_free);
  return pattern;
}

Result<bool> Pattern::occurs_in(std::string_view text) const {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const int found =
      match ? pcre2_match(static_cast<const pcre2_code*>(code_.get()),
                          reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), 0, 0, match.get(), nullptr)
            : PCRE2_ERROR_NOMEMORY;
  if (found >= PCRE2_ERROR_NOMATCH) return found >= 0;
  if (found == PCRE2_ERROR_NOMEMORY) return Status(StatusCode::kOutOfMemory, "out of memory");
  return error(kInvalid, "a regular expression takes too long on '{}'. Simplify it.", printable(text));
}

}  // namespace keel::text
