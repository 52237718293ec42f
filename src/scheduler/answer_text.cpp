#include "scheduler/answer_text.h"

#include <algorithm>
#include <utility>

namespace keel::engine {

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

bool AnswerText::add(const Model& model, Token token, Generated& out, bool may_stop) {
  const bool is_end = std::ranges::count(model.info().end_tokens, token) > 0;
  const std::string_view piece = model.piece(token, show_special_ || (has_grammar_ && !is_end));
  if (!show_special_ && follow_channels(model.piece(token, true), piece.empty())) return false;
  const std::string_view text = stream_.push(piece);
  if (part_ == Part::kText && may_stop) return add_text(text, out);
  part_ == Part::kText ? out.text.append(std::exchange(held_, {})).append(text) : out.reasoning.append(text);
  return false;
}

bool AnswerText::add_text(std::string_view text, Generated& out) {
  held_ += text;
  std::size_t stop_at = std::string::npos;
  std::size_t settled = held_.size();
  for (const std::string& stop : stops_) {
    stop_at = std::min(stop_at, held_.find(stop));
    for (std::size_t at = held_.size() - std::min(held_.size(), stop.size()); at < settled; ++at) {
      if (stop.starts_with(std::string_view(held_).substr(at))) settled = at;
    }
  }
  const bool stops = stop_at != std::string::npos;
  out.text.append(held_, 0, stops ? stop_at : settled);
  held_.erase(0, stops ? std::string::npos : settled);
  return stops;
}

void AnswerText::finish(Generated& out) {
  out.text.append(std::exchange(held_, {})).append(stream_.finish());
}

}  // namespace keel::engine
