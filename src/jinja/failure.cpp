#include "jinja/failure.h"

namespace keel::jinja {
namespace {

thread_local std::size_t step_limit = SIZE_MAX;
thread_local std::size_t steps_left = SIZE_MAX;

}  // namespace

void unsupported(std::string_view kind, std::string_view name) {
  throw Failure{
      error(StatusCode::kUnsupported, "Keel does not implement the {} '{}'", kind, printable(name))};
}

void beyond_limit(std::string_view what, std::size_t limit) {
  throw Failure{error(StatusCode::kOutOfRange, "it goes beyond the limit of {} {}", limit, what)};
}

StepBudget::StepBudget(std::size_t more_steps) { steps_left = step_limit = kMaxSteps + more_steps; }
StepBudget::~StepBudget() { steps_left = SIZE_MAX; }

void spend(std::size_t steps) {
  if (steps > steps_left) beyond_limit("steps", step_limit);
  steps_left -= steps;
}

}  // namespace keel::jinja
