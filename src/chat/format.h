#pragma once

#include <optional>
#include <string>
#include <vector>

// A chat format: what a template takes, and how its model writes an answer. The strings are markup; see
// markup.h.

namespace keel::chat {

/// Calls are written as: an opener, a call, any number of `between` and another call, the closer and the
/// ending.
struct CallFormat {
  enum class Arguments : std::uint8_t {
    kInObject,  ///< A call is one JSON object, with the name and the arguments.
    // Otherwise a call is the name, `after_name`, and the arguments in one of these forms:
    kJson,
    kBareKeys,  ///< {key:QUOTE text QUOTE}
    kPython,    ///< key="text", other=1
    kTagged,    ///< `key_start`, the key, the start of a value, the value and its end.
    kNested,    ///< <key>text</key>, with each item and member in tags of its own.
  };
  /// The markup around a value of kTagged. White space next to the value is padding.
  struct Value {
    std::string start;
    std::string end;
  };

  Arguments arguments = Arguments::kInObject;
  std::vector<std::string>
      openers;  ///< The usual one first. A blank one serves only at the start of an answer.
  std::vector<std::string> after_name = {""};
  std::optional<std::string> between;  ///< It is unset if an answer has only one call.
  std::string closer;
  std::string ending;  ///< What ends any turn. The model may stop anywhere in it.

  std::string name_key = "name";
  std::string arguments_key = "arguments";
  std::string id_key;

  std::string key_start;       ///< For kNested, what comes before each tag.
  std::vector<Value> strings;  ///< For kBareKeys, the start is the quote.
  Value other;                 ///< For values that are not strings.
  bool has_preambles = true;   ///< Whether the model may write text before a call.
};

struct AnswerFormat {
  std::string reasoning_start;
  std::string reasoning_end;
  /// If there are any, each part of an answer is a message with a header, and `reasoning_end` ends any of
  /// them.
  std::vector<std::string> content_starts;
  std::string content_end;
  std::string aside_start;  ///< The content start of what a model says before a call, if it has its own.
  CallFormat calls;
};

/// Keel rewrites what a template would refuse or drop.
struct TemplateTraits {
  bool takes_system = true;
  bool takes_later_system = true;  ///< And writes it in its place.
  bool takes_repeated_roles = true;
  bool takes_user_after_tool = true;
  bool describes_tools = true;
  bool writes_calls = true;
  bool asks_for_calls = false;  ///< It does not write them, but its prompt says how the model should.
  bool writes_several_calls = true;
  bool writes_results = true;
  bool takes_reasoning_beside_text = true;  ///< In a message with calls.
  bool needs_reasoning = false;             ///< In every message of the assistant's, even if it is empty.
  bool wants_arguments_as_text = false;
  enum class Ids : std::uint8_t { kAny, kNineCharacters, kNameAndIndex } ids = Ids::kAny;
  std::string reasoning_key = "reasoning_content";  ///< If it is empty, reasoning is a part of the content.
  /// Some templates close the assistant's turn after a result, and then do not open another.
  std::string turn_end;
  std::string next_turn;
};

struct ChatFormat {
  TemplateTraits traits;
  AnswerFormat answer;
};

}  // namespace keel::chat
