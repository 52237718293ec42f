#include "server/writer.h"

#include <algorithm>
#include <random>

#include "base/errors.h"
#include "base/strings.h"

namespace keel::server {

std::string unique_id(std::string_view prefix) {
  std::random_device random;
  return fmt::format("{}{:08x}{:08x}{:08x}", prefix, random(), random(), random());
}

Writer::Writer(const ServedModel& model, const Call& call, std::string_view id_prefix)
    : served(model),
      id(unique_id(id_prefix)),
      streams(call.streams),
      copies(static_cast<std::size_t>(call.copies)),
      unfinished_(call.choices()),
      has_output_(call.choices()) {
  for (const std::vector<Token>& prompt : call.prompts) usage.prompt += prompt.size();
}

void Writer::add(const Generated& generated) {
  if (!has_output_[generated.request] && generated.request % copies == 0)
    usage.cached += static_cast<std::size_t>(generated.reused);
  has_output_[generated.request] = true;
  if (first_seconds_ == 0) first_seconds_ = generated.seconds;
  last_seconds_ = generated.seconds;
  if (generated.finish != Finish::kNotYet) {
    usage.generated += static_cast<std::size_t>(generated.token_count);
    usage.reasoning += static_cast<std::size_t>(generated.reasoning_count);
    usage.drafted += static_cast<std::size_t>(generated.drafted_count);
    usage.accepted += static_cast<std::size_t>(generated.accepted_count);
    --unfinished_;
  }
  write(generated);
}

void Writer::emit(const JsonValue& data, std::string_view name) {
  if (!streams) return;
  if (!name.empty()) events_.append("event: ").append(name).append("\n");
  events_.append("data: ").append(to_json_text(data)).append("\n\n");
}

JsonValue Writer::timings() const {
  JsonValue all = {{"cache_n", usage.cached}};
  const auto add = [&](const std::string& name, std::size_t count, std::size_t timed, double seconds) {
    const auto tokens = static_cast<double>(timed);
    all[name + "_n"] = count;
    all[name + "_ms"] = 1000 * seconds;
    all[name + "_per_token_ms"] = timed > 0 ? 1000 * seconds / tokens : 0;
    all[name + "_per_second"] = seconds > 0 ? tokens / seconds : 0;
  };
  add("prompt", usage.prompt - usage.cached, usage.prompt - usage.cached, first_seconds_);
  // The prompt's pass gives the first token.
  add("predicted", usage.generated, std::max<std::size_t>(usage.generated, 1) - 1,
      last_seconds_ - first_seconds_);
  if (usage.drafted > 0) all.update({{"draft_n", usage.drafted}, {"draft_n_accepted", usage.accepted}});
  return all;
}

std::string Writer::summary() const {
  return fmt::format("{}: {} tokens of prompt, {} of them cached, and {} generated", id, usage.prompt,
                     usage.cached, usage.generated);
}

bool PartWriter::has_call() const {
  return std::ranges::any_of(
      parts, [](const Part& part) { return part.kind == Part::Kind::kCall && part.is_complete; });
}

void PartWriter::close(bool is_complete) {
  if (!std::exchange(is_open_, false)) return;
  parts.back().is_complete = is_complete;
  close_part();
}

void PartWriter::append(Part::Kind kind, std::string_view more) {
  if (more.empty()) return;
  std::string text = std::exchange(blank_, {}).append(more);
  if (!is_open_ || parts.back().kind != kind) {
    if (trim(text).empty()) return blank_.swap(text);
    close(true);
    parts.push_back({kind});
    is_open_ = true;
    open_part();
  }
  parts.back().text += text;
  extend_part(text);
}

void PartWriter::write(const Generated& generated) {
  if (!std::exchange(has_begun_, true)) begin();
  const auto append_texts = [&] {
    append(Part::Kind::kReasoning, generated.reasoning);
    append(Part::Kind::kText, generated.text);
  };
  // Text that comes with the end of a call follows that call.
  const bool continues_call = !generated.calls.empty() && generated.calls.front().id.empty();
  if (!continues_call) append_texts();
  for (const CallDelta& delta : generated.calls) {
    if (!delta.id.empty()) {
      close(true);
      parts.push_back({Part::Kind::kCall, {}, delta.id, delta.name});
      is_open_ = true;
      blank_.clear();
      open_part();
    }
    parts.back().text += delta.arguments;
    if (!delta.arguments.empty()) extend_part(delta.arguments);
    if (delta.is_complete) close(true);
    if (continues_call && &delta == generated.calls.data()) append_texts();
  }
  if (generated.finish == Finish::kNotYet) return;
  finish = generated.finish;
  stop_text = generated.stop_text;
  close(!is_cut_off(finish));
  end();
}

}  // namespace keel::server
