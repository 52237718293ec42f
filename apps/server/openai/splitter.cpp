#include "server/openai/splitter.h"

#include <algorithm>

namespace keel::server {

Splitter::Splitter(const Toolbox* toolbox, Thinking thinking)
    : toolbox_(toolbox),
      part_(thinking == Thinking::kNever      ? Part::kBeforeContent
            : thinking == Thinking::kMayStart ? Part::kBeforeThinking
                                              : Part::kThinking) {}

std::string_view Splitter::pass_until(std::span<const std::string_view> markers, std::string& out) {
  std::size_t at = held_.find('<');
  std::string_view found;
  for (; at != std::string::npos; at = held_.find('<', at + 1)) {
    const std::string_view rest = std::string_view(held_).substr(at);
    const auto marker = std::ranges::find_if(
        markers, [&](std::string_view each) { return rest.starts_with(each) || each.starts_with(rest); });
    if (marker == markers.end()) continue;
    if (rest.starts_with(*marker)) found = *marker;
    break;
  }
  out.append(held_, 0, at);
  held_.erase(0, at);
  return found;
}

bool Splitter::advance(AnswerParts& out) {
  const Part before = part_;
  const std::size_t blank = std::min(held_.find_first_not_of(" \t\r\n"), held_.size());
  const std::string_view start = std::string_view(held_).substr(blank);
  switch (part_) {
    case Part::kBeforeThinking:
      if (start.starts_with(kThinkStart)) {
        held_.erase(0, blank + kThinkStart.size());
        part_ = Part::kThinking;
      } else if (!kThinkStart.starts_with(start)) {
        part_ = Part::kBeforeContent;
      }
      break;
    case Part::kThinking:
      if (!pass_until({&kThinkEnd, 1}, out.reasoning).empty()) {
        has_thought_ = true;
        held_.erase(0, kThinkEnd.size());
        part_ = Part::kBeforeContent;
      }
      break;
    case Part::kBeforeContent:
      if (start.empty() && (has_thought_ || toolbox_ != nullptr)) break;
      part_ = toolbox_ != nullptr && toolbox_->format == ToolFormat::kLlama && start[0] == '{'
                  ? Part::kCalls
                  : Part::kContent;
      if (has_thought_) held_.erase(0, blank);
      break;
    case Part::kContent:
      if (!pass_until(
               toolbox_ != nullptr ? call_markers(toolbox_->format) : std::span<const std::string_view>(),
               out.content)
               .empty())
        part_ = Part::kCalls;
      break;
    case Part::kCalls: break;
  }
  return part_ != before;
}

void Splitter::add(const Generated& generated, AnswerParts& out) {
  out.reasoning += generated.reasoning;
  held_ += generated.text;
  while (advance(out)) continue;
  if (generated.finish == Finish::kNotYet) return;
  if (part_ == Part::kCalls) out.calls = toolbox_->read_calls(held_);
  // Half of a call is of use to nobody, but Llama's may be an answer in JSON.
  if (part_ == Part::kCalls && toolbox_->format != ToolFormat::kLlama &&
      generated.finish != Finish::kEndToken)
    return;
  if (out.calls.empty()) (part_ == Part::kThinking ? out.reasoning : out.content) += held_;
}

}  // namespace keel::server
