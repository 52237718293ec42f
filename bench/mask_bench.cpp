// Times the masks of a few hard schemas on a model's vocabulary, along an answer to each.

#include <chrono>
#include <cstdio>

#include "base/errors.h"
#include "base/hash.h"
#include "base/strings.h"
#include "scheduler/constraint.h"

namespace keel {
namespace {

Status measure(const Model& model, const engine::TokenIndex& index, std::string_view name,
               const std::string& schema, const std::string& answer) {
  using Clock = std::chrono::steady_clock;
  KEEL_ASSIGN(const Grammar grammar, Grammar::from_json_schema(schema));
  KEEL_ASSIGN(const auto constraint, engine::Constraint::create(model, index, grammar));
  KEEL_ASSIGN(const std::vector<Token> tokens, model.tokenize(answer, {.add_special = false}));
  double total = 0;
  double longest = 0;
  for (const Token token : tokens) {
    const Clock::time_point start = Clock::now();
    KEEL_ASSIGN(const auto allowed, constraint->allowed());
    if (allowed[token] == 0) return error(StatusCode::kInternal, "{} forbids '{}'", name, model.piece(token));
    KEEL_TRY(constraint->accept(token));
    const double milliseconds = std::chrono::duration<double, std::milli>(Clock::now() - start).count();
    total += milliseconds;
    longest = std::max(longest, milliseconds);
  }
  fmt::print("{}: {:.3f} ms a token over {} tokens, and at most {:.3f}\n", name,
             total / static_cast<double>(tokens.size()), tokens.size(), longest);
  return {};
}

Status measure_all(const std::string& path) {
  KEEL_ASSIGN(const Model model, Model::open(path));
  const engine::TokenIndex index(model);
  const std::string text =
      "\"The keel runs from the bow to the stern, and keeps the boat from being blown sideways by the "
      "wind.\"";
  const std::string bounded = R"({"type": "string", "maxLength": 100})";
  KEEL_TRY(measure(model, index, "maxLength", bounded, text));

  std::vector<std::string> branches(8);
  for (std::size_t i = 0; i < branches.size(); ++i)
    branches[i] = fmt::format(
        R"({{"properties": {{"reason": {}, "action": {{"const": "a{}"}}}}, "required": ["reason", "action"]}})",
        bounded, i);
  KEEL_TRY(measure(model, index, "a union of eight objects", "{\"anyOf\": [" + join(branches, ", ") + "]}",
                   "{\"reason\": " + text + R"(, "action": "a7"})"));

  std::vector<std::string> values(10'000);
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = fmt::format("\"{:x}\"", stable_hash(std::to_string(i)));
  return measure(model, index, "an enum of 10,000", R"({"items": {"enum": [)" + join(values, ", ") + "]}}",
                 "[" + join(std::span(values).last(10), ", ") + "]");
}

}  // namespace
}  // namespace keel

int main(int count, char** arguments) {
  const keel::Status outcome = keel::guarded([&] {
    return count == 2 ? keel::measure_all(arguments[1])
                      : keel::Status(keel::kInvalid, "usage: keel_mask_bench MODEL");
  });
  if (!outcome.ok()) std::fprintf(stderr, "%s\n", std::string(outcome.message()).c_str());
  return outcome.ok() ? 0 : 1;
}
