#pragma once

#include <functional>
#include <memory>

#include "chat/chat_template.h"

// Derives a chat format from a template, by rendering small conversations and seeing what it writes around
// their parts.

namespace keel::chat {

/// The last few results are remembered.
Result<std::shared_ptr<const ChatFormat>> format_of(const ChatTemplate& chat_template);

/// Renders probe conversations. Their texts are words that no template has.
class Prober {
 public:
  static constexpr std::string_view kQuestion = "Kq0question";
  static constexpr std::string_view kContent = "Kq0content";
  static constexpr std::string_view kReasoning = "Kq0reasoning";
  static constexpr std::string_view kResult = "Kq0result";
  static constexpr std::string_view kDescription = "Kq0description";
  static constexpr std::string_view kNames[] = {"kq0first", "kq0second"};
  static constexpr std::string_view kIds[] = {"kq0call01", "kq0call02"};
  static constexpr std::string_view kKeys[] = {"kq0a", "kq0b"};
  static constexpr std::string_view kValues[] = {"Kq0one", "Kq0two"};

  explicit Prober(const ChatTemplate& chat_template) : template_(chat_template) {}

  /// Empty if the template refuses the conversation.
  std::string render(const std::vector<Turn>& turns, bool has_tools, bool adds_generation_prompt = true);
  /// What follows a question that has this answer.
  std::string after_question(const Turn& answer);
  /// An answer with so many calls, and these as the JSON values of their two arguments.
  Turn calling(std::size_t count, std::string_view first = "", std::string_view second = "") const;

  TemplateTraits traits;
  Status status;  ///< A lack of memory, which must not pass for a refusal.

 private:
  const ChatTemplate& template_;
};

/// The text after the first `start` and before the next `end`, or up to its own end if `end` is empty.
std::optional<std::string_view> text_between(std::string_view text, std::string_view start,
                                             std::string_view end);

/// Nothing if the template writes no calls that Keel can read. `opener_of` takes the text between the
/// question and a call, and leaves what the model writes of it. `turn_end` is what follows an answer's
/// content.
std::optional<CallFormat> probe_calls(Prober& prober,
                                      const std::function<std::string(std::string_view)>& opener_of,
                                      std::string_view turn_end);

/// The parts of formats that no rendering shows.
namespace known {

/// If the source or the vocabulary has a usual pair of markers.
void add_reasoning(const ChatTemplate& chat_template, AnswerFormat& format);
/// The format that a prompt with tools asks for, if its template does not write calls out.
std::optional<CallFormat> calls_asked_for_in(std::string_view prompt);
/// For a model without a format of its own.
CallFormat generic_calls();
/// OpenAI's Harmony, which models spell in more ways than their templates do.
AnswerFormat harmony();

}  // namespace known
}  // namespace keel::chat
