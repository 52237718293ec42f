#pragma once

#include <map>

#include "grammar/frames.h"

namespace keel::grammar {

/// Reads a text by a grammar, and reports the label of each byte and the events between. It follows all the
/// readings at once, as a Pike VM does, and reports only what they agree on. So the start of a marker is held
/// back for as long as it may be either text or markup, wherever the text is cut into pieces.
class Transducer {
 public:
  /// A run of bytes with one label, or an event.
  struct Output {
    std::size_t begin = 0;
    std::size_t end = 0;
    Label label = Label::kMarkup;
    const Event* event = nullptr;
  };

  /// The rules must outlive it.
  Transducer(const Rules& rules, RuleId root);

  /// Returns false, and changes nothing, if the grammar does not allow these bytes here.
  Result<bool> push(std::string_view bytes);
  /// Whether a reading can take a byte with this label next.
  bool expects(Label label) const;
  bool is_whole() const;

  /// Appends what has become certain.
  void take(std::vector<Output>& out);
  /// Settles on the best reading, and appends the rest. Of a text that is not whole, that is one that ends in
  /// free text.
  void finish(std::vector<Output>& out);

 private:
  using MarkId = std::int32_t;

  /// A change of the label, or an event. The marks form a tree, in which a reading is a path.
  struct Mark {
    MarkId before = 0;
    std::size_t offset = 0;
    Label label = Label::kMarkup;  ///< From here on.
    RuleId event = Rules::kEmptyText;
  };
  struct Reading {
    FrameId frame;
    MarkId last;
  };

  MarkId add_mark(MarkId before, Label label, RuleId event);
  /// Replaces the readings with those that these lead to, the best first.
  void settle(std::vector<Reading> open);

  const Rules* rules_;
  Frames frames_;
  std::vector<Reading> readings_;
  std::vector<Mark> marks_;
  std::map<std::tuple<MarkId, Label, RuleId>, MarkId> marks_here_;  ///< Those at the current offset.
  std::size_t offset_ = 0;
  MarkId reported_mark_ = 0;
  std::size_t reported_offset_ = 0;
};

}  // namespace keel::grammar
