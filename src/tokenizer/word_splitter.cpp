#include "tokenizer/word_splitter.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <cstdint>
#include <limits>
#include <string>

#include "base/errors.h"

namespace keel::text {
namespace {

template <auto Free>
struct Freer {
  void operator()(auto* pointer) const { Free(pointer); }
};
template <class T, auto Free>
using Owned = std::unique_ptr<T, Freer<Free>>;

Status pcre2_failure(int code) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  const bool no_memory = code == PCRE2_ERROR_NOMEMORY || code == PCRE2_ERROR_HEAP_FAILED;
  return error(no_memory ? StatusCode::kOutOfMemory : StatusCode::kInternal, "pre-tokenizer: {}",
               no_memory ? "out of memory" : reinterpret_cast<const char*>(message.data()));
}

struct Rewrite {
  std::string_view published;
  std::string_view pcre2;
};
constexpr Rewrite kRewrites[] = {
    // Contractions fold ASCII case only.
    {"(?i:'s|'t|'re|'ve|'m|'ll|'d)", "(?:'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL]))"},
    // PCRE2 cannot intersect classes, so these list the categories that are left out.
    {R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]])", R"([^\p{Han}\p{Ll}\p{N}\p{P}\p{S}\p{Z}\p{C}])"},
    {R"([\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]])", R"([^\p{Han}\p{Lu}\p{Lt}\p{N}\p{P}\p{S}\p{Z}\p{C}])"},
#if PCRE2_MINOR >= 40
    // Since 10.40 the bare name also covers the punctuation that is used with the script.
    {R"(\p{Han})", R"(\p{sc:Han})"},
#endif
    // Trying this at every space of a long run would take quadratic time.
    {R"(\s+$)", R"((?<!\s)\s++$)"},
};

std::string with_rewrites(std::string_view published) {
  std::string pattern(published);
  for (const auto& [from, to] : kRewrites) {
    for (std::size_t at = 0; (at = pattern.find(from, at)) != std::string::npos; at += to.size())
      pattern.replace(at, from.size(), to);
  }
  return pattern;
}

/// Spells out `\s` as Unicode's White_Space, to which PCRE2 would add U+180E.
std::string with_unicode_spaces(std::string_view pattern) {
  constexpr std::string_view kSpaces =
      R"(\t-\r \x{85}\x{A0}\x{1680}\x{2000}-\x{200A}\x{2028}\x{2029}\x{202F}\x{205F}\x{3000})";
  std::string out;
  bool in_class = false;
  while (!pattern.empty()) {
    const std::string_view item = pattern.substr(0, pattern.front() == '\\' ? 2 : 1);
    if (item == R"(\s)") {
      out += in_class ? std::string(kSpaces) : fmt::format("[{}]", kSpaces);
    } else if (item == R"(\S)") {
      out += fmt::format("[^{}]", kSpaces);
    } else {
      in_class = item == "[" || (in_class && item != "]");
      out += item;
    }
    pattern.remove_prefix(item.size());
  }
  return out;
}

}  // namespace

struct WordSplitter::Pattern {
  Owned<pcre2_code, pcre2_code_free> code;
};

/// The state of one call to `split`.
class WordSplitter::Run {
 public:
  Run(const WordSplitter& splitter, const Visitor& visit) : patterns_(splitter.patterns_), visit_(visit) {}

  Status start(std::string_view text) {
    if (!match_ || !context_) return pcre2_failure(PCRE2_ERROR_NOMEMORY);
    // The patterns take linear time, but one long run of a character exceeds the default limit.
    pcre2_set_match_limit(context_.get(), std::numeric_limits<std::uint32_t>::max());
    return split(text, 0);
  }

 private:
  /// Recurses once per pattern.
  Status split(std::string_view text, std::size_t level) {
    if (text.empty()) return {};
    if (level == patterns_.size()) return visit_(text);
    std::size_t done = 0;
    while (done < text.size()) {
      const int found =
          pcre2_match(patterns_[level]->code.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(),
                      done, PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match_.get(), context_.get());
      if (found == PCRE2_ERROR_NOMATCH) break;
      if (found < 0) return pcre2_failure(found);
      const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match_.get());
      const std::size_t begin = bounds[0];
      const std::size_t end = bounds[1];
      KEEL_TRY(split(text.substr(done, begin - done), level + 1));
      KEEL_TRY(split(text.substr(begin, end - begin), level + 1));
      done = end;
    }
    return split(text.substr(done), level + 1);
  }

  std::span<const std::shared_ptr<const Pattern>> patterns_;
  const Visitor& visit_;
  Owned<pcre2_match_data, pcre2_match_data_free> match_{pcre2_match_data_create(1, nullptr)};
  Owned<pcre2_match_context, pcre2_match_context_free> context_{pcre2_match_context_create(nullptr)};
};

Result<WordSplitter> WordSplitter::create(std::span<const std::string_view> patterns) {
  WordSplitter splitter;
  for (const std::string_view published : patterns) {
    const std::string source = with_unicode_spaces(with_rewrites(published));
    auto pattern = std::make_shared<Pattern>();
    int failure = 0;
    PCRE2_SIZE failure_offset = 0;
    pattern->code.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(), PCRE2_UTF,
                                      &failure, &failure_offset, nullptr));
    if (!pattern->code) return pcre2_failure(failure);
    // Where executable memory is forbidden this fails, and PCRE2 interprets the pattern instead.
    pcre2_jit_compile(pattern->code.get(), PCRE2_JIT_COMPLETE);
    splitter.patterns_.push_back(std::move(pattern));
  }
  return splitter;
}

Status WordSplitter::split(std::string_view text, const Visitor& visit) const {
  return Run(*this, visit).start(text);
}

}  // namespace keel::text
