#include "scheduler/answer_parser.h"

#include <algorithm>
#include <random>
#include <utility>

#include "base/errors.h"
#include "base/json.h"
#include "scheduler/constraint.h"

namespace keel::engine {

using grammar::Event;
using grammar::Label;
using grammar::Rules;

Result<AnswerParser> AnswerParser::create(const Model& model, const Grammar& grammar) {
  KEEL_ASSIGN(std::vector<Token> markers, marker_tokens(model, Rules::of(grammar)));
  return AnswerParser(grammar, std::move(markers));
}

AnswerParser::AnswerParser(const Grammar& grammar, std::vector<Token> markers)
    : grammar_(grammar),
      markers_(std::move(markers)),
      transducer_(Rules::of(grammar_), Rules::of(grammar_).root()) {}

Result<bool> AnswerParser::push(std::string_view bytes, bool is_hidden) {
  KEEL_ASSIGN(const bool is_taken, is_lost_ ? Result<bool>(true) : transducer_.push(bytes));
  if (!is_taken) return false;
  if (is_lost_) outputs_.push_back({bytes_.size(), bytes_.size() + bytes.size(), Label::kContent});
  bytes_ += bytes;
  is_hidden_.resize(bytes_.size(), is_hidden);
  return true;
}

Status AnswerParser::add(const Model& model, Token token, Generated& out) {
  constexpr char kOtherInvalidByte = '\xC0';
  std::string spelling(model.piece(token, true));
  std::ranges::replace_if(
      spelling, [](char byte) { return byte == grammar::kMarkerByte || byte == grammar::kDetourByte; },
      kOtherInvalidByte);
  const bool is_control = model.piece(token).empty();
  bool is_taken = false;
  if (std::ranges::binary_search(markers_, token)) {
    KEEL_ASSIGN(is_taken, push(grammar::kMarkerByte + spelling, is_control));
  }
  if (!is_taken) {
    KEEL_ASSIGN(is_taken, push(spelling, is_control));
  }
  if (!is_taken && !is_control) {
    transducer_.finish(outputs_);
    is_lost_ = true;
    KEEL_TRY(push(spelling, false).status());
  }
  token_ends_.push_back(bytes_.size());
  deliver(out);
  return {};
}

Status AnswerParser::take_detour(Generated& out) {
  KEEL_TRY(push({&grammar::kDetourByte, 1}, true).status());
  deliver(out);
  return {};
}

void AnswerParser::finish(Generated& out) {
  const Rules& rules = Rules::of(grammar_);
  const bool may_hide_calls =
      out.finish == Finish::kEndToken && is_reasoning() && rules.calls_in_reasoning != Rules::kImpossible;
  transducer_.finish(outputs_);
  if (may_hide_calls) {
    grammar::Transducer again(rules, rules.calls_in_reasoning);
    if (const Result<bool> is_read = again.push(bytes_); is_read.ok() && *is_read && again.is_whole()) {
      std::vector<grammar::Transducer::Output> found;
      again.finish(found);
      std::ranges::copy_if(found, std::back_inserter(outputs_),
                           [](const auto& each) { return each.label != Label::kContent; });
    }
  }
  deliver(out);
  out.reasoning += reasoning_.finish();
  out.text += content_.finish();
}

void AnswerParser::deliver(Generated& out) {
  transducer_.take(outputs_);
  for (const grammar::Transducer::Output& each : outputs_) {
    if (each.event == nullptr) {
      deliver_bytes(each, out);
    } else if (each.event->kind == Event::Kind::kCall) {
      deliver_call(each.event->text, {}, false, out);
    } else {
      deliver_call({}, each.event->text, each.event->kind == Event::Kind::kCallEnd, out);
    }
  }
  outputs_.clear();
}

void AnswerParser::deliver_bytes(const grammar::Transducer::Output& run, Generated& out) {
  if (run.label == Label::kMarkup) return;
  const bool is_call = run.label == Label::kJson || run.label == Label::kString;
  const bool is_content = run.label == Label::kContent;
  // A control token that a schema has allowed is a part of its text.
  const bool shows_all = is_call || (is_content && Rules::of(grammar_).checks_content);
  std::string shown;
  for (std::size_t at = run.begin; at < run.end; ++at) {
    if (bytes_[at] == grammar::kMarkerByte || bytes_[at] == grammar::kDetourByte ||
        (is_hidden_[at] && !shows_all))
      continue;
    shown += bytes_[at];
    if (is_call) continue;
    const auto token =
        static_cast<std::int32_t>(std::ranges::upper_bound(token_ends_, at) - token_ends_.begin());
    if (token < std::exchange(is_content ? next_text_token_ : next_reasoning_token_, token + 1)) continue;
    is_content ? out.text_tokens.push_back(token) : static_cast<void>(++reasoning_count_);
  }
  if (!is_call) {
    is_content ? out.text += content_.push(shown) : out.reasoning += reasoning_.push(shown);
    return;
  }
  const std::string_view whole = arguments_.push(shown);
  const std::string escaped = run.label == Label::kString ? json_string(whole) : std::string();
  deliver_call({}, escaped.empty() ? whole : std::string_view(escaped).substr(1, escaped.size() - 2), false,
               out);
}

void AnswerParser::deliver_call(std::string_view name, std::string_view arguments, bool is_complete,
                                Generated& out) {
  early_arguments_ += arguments;
  has_name_ = has_name_ || !name.empty();
  if (!has_name_ || (name.empty() && early_arguments_.empty() && !is_complete)) return;
  if (out.calls.empty() || out.calls.back().index != calls_) out.calls.push_back({calls_});
  CallDelta& delta = out.calls.back();
  if (!name.empty()) {
    std::random_device random;
    delta.id = fmt::format("call_{:08x}{:08x}{:08x}", random(), random(), random());
    delta.name = name;
  }
  delta.arguments += std::exchange(early_arguments_, {});
  delta.is_complete = is_complete;
  if (!is_complete) return;
  ++calls_;
  has_name_ = false;
}

}  // namespace keel::engine
