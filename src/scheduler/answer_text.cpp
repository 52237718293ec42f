#include "scheduler/answer_text.h"

#include <algorithm>
#include <utility>

#include "base/errors.h"

namespace keel::engine {

Result<AnswerText> AnswerText::create(const Model& model, const GenerationRequest& request) {
  const grammar::Rules* rules = request.grammar ? &grammar::Rules::of(*request.grammar) : nullptr;
  AnswerText text;
  if (rules == nullptr || !rules->checks_content) text.stops_ = request.stop;
  text.show_special_ = request.show_special;
  if (rules != nullptr && rules->is_labelled && !request.show_special) {
    KEEL_ASSIGN(text.parser_, AnswerParser::create(model, *request.grammar));
  }
  return text;
}

bool AnswerText::follow_channels(std::string_view piece, bool is_control) {
  if (is_control && (piece == "<|channel|>" || piece == "<|start|>")) {
    part_ = Part::kHeader;
    header_.clear();
    return true;
  }
  if (part_ != Part::kHeader) return false;
  if (piece == "<|message|>") part_ = header_.starts_with("analysis") ? Part::kReasoning : Part::kText;
  header_ += piece;
  return true;
}

Status AnswerText::add(const Model& model, Token token, Generated& out) {
  const bool is_end = std::ranges::count(model.info().end_tokens, token) > 0;
  const std::size_t before = out.text.size();
  const std::string_view piece = model.piece(token, show_special_);
  if (parser_) {
    if (!is_end) KEEL_TRY(parser_->add(model, token, out));
  } else if (show_special_ || !follow_channels(model.piece(token, true), piece.empty())) {
    (part_ == Part::kText ? out.text : out.reasoning) += stream_.push(piece);
    if (part_ == Part::kText && !is_end) out.text_tokens.push_back(count_);
  }
  ++count_;
  apply_stops(before, out);
  return {};
}

void AnswerText::apply_stops(std::size_t from, Generated& out) {
  if (stops_.empty()) return;
  held_.append(out.text, from);
  std::size_t stop_at = std::string::npos;
  std::size_t settled = held_.size();
  for (const std::string& stop : stops_) {
    if (const std::size_t at = held_.find(stop); at < stop_at)
      std::tie(stop_at, out.stop_text) = std::pair(at, stop);
    for (std::size_t at = held_.size() - std::min(held_.size(), stop.size()); at < settled; ++at) {
      if (stop.starts_with(std::string_view(held_).substr(at))) settled = at;
    }
  }
  const bool stops = stop_at != std::string::npos;
  out.text.replace(from, std::string::npos, held_, 0, stops ? stop_at : settled);
  held_.erase(0, stops ? std::string::npos : settled);
  if (stops) out.finish = Finish::kStopText;
}

void AnswerText::finish(Generated& out) {
  const std::size_t before = out.text.size();
  if (parser_) parser_->finish(out);
  out.text += stream_.finish();
  apply_stops(before, out);
  out.text += std::exchange(held_, {});
}

}  // namespace keel::engine
