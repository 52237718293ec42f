#pragma once

#include <functional>
#include <map>
#include <span>

#include "base/json.h"
#include "grammar/characters.h"

namespace keel::grammar {

/// How a model writes values. Under Label::kJson, the rules of every dialect make JSON of them.
struct Dialect {
  enum class Kind : std::uint8_t {
    kJson,
    kPython,    ///< Python's literals, and JSON too.
    kBareKeys,  ///< Names have no quotes, and strings stand unescaped between two markers.
    kRaw,       ///< Strings have neither quotes nor escapes. What follows must end them with a cut.
  };

  Kind kind = Kind::kJson;
  RuleId quote = Rules::kEmptyText;  ///< The marker of kBareKeys.
  bool takes_any_order = false;      ///< Of an object's members.
};

struct Bounds {
  std::int32_t min = 0;
  std::int32_t max = kUnbounded;
};

/// The rules for the pieces of a JSON value.
class JsonSyntax {
 public:
  struct Member {
    std::string_view name;
    RuleId value;
    bool is_required = true;
  };

  explicit JsonSyntax(Rules& grammar, const Dialect& given = {});

  /// A string, in any of the dialect's quotes. `characters` is called once for each kind of quote, and builds
  /// what is between them from `character` and `any_character`.
  RuleId string(const std::function<RuleId()>& characters);
  /// One of the characters, as a string holds it.
  RuleId character(const CharacterSet& given);
  RuleId any_character() const { return quotings_[quoting_].any_character; }

  RuleId any_string(Bounds length = {});
  RuleId string_among(std::vector<std::string_view> texts);
  RuleId string_except(std::vector<std::string_view> texts);
  /// Exactly this value.
  RuleId constant(const Json& value);
  /// "true", "false" or "null".
  RuleId keyword(std::string_view word);

  /// The items start with `first`, and any more are `rest`. See Rules::kUnique for `is_unique`.
  RuleId array(std::span<const RuleId> first, RuleId rest, Bounds count, bool is_unique = false);
  /// Each of the items comes at most once.
  RuleId array_of_distinct(std::span<const RuleId> items, Bounds count);
  /// Any number of others may follow the members. With bounds on their count, all come in any order.
  RuleId object(std::span<const Member> members, RuleId other_name = Rules::kImpossible,
                RuleId other_value = Rules::kImpossible, Bounds count = {}, bool is_unique = false);
  /// A name without quotes, which only kBareKeys has.
  RuleId any_bare_name();

  Rules& rules;
  const Dialect dialect;
  RuleId space;  ///< Bounded, so that a model cannot get lost in it.
  RuleId comma;
  RuleId colon;

 private:
  struct Quoting {
    char quote = 0;  ///< 0 if strings have no escapes.
    RuleId open = Rules::kEmptyText;
    RuleId close = Rules::kEmptyText;
    RuleId any_character = Rules::kImpossible;
    std::map<CharacterSet, RuleId> characters;
  };

  void add_quoting(char quote, RuleId open, RuleId close);
  /// Takes `written`, and puts `json` in its place.
  RuleId rewritten(RuleId written, std::string_view json);
  RuleId escapes(const CharacterSet& set);
  RuleId characters_of(std::string_view text);
  RuleId name(std::string_view text);
  RuleId bracketed(std::string_view brackets, RuleId inside, bool is_unique = false);

  std::vector<Quoting> quotings_;
  std::size_t quoting_ = 0;
  RuleId hex_;
  RuleId any_wide_escape_;  ///< After its backslash, for any character beyond ASCII.
};

}  // namespace keel::grammar
