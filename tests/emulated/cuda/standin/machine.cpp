#include "machine.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <sstream>

namespace keel::standin {

Machine::Machine() {
  const char* text = std::getenv("KEEL_STANDIN");
  std::istringstream words(text != nullptr ? text : "");
  const std::map<std::string, int*> numbers = {
      {"driver", &settings.driver},         {"cards", &settings.cards},
      {"capability", &settings.capability}, {"multiprocessors", &settings.multiprocessors},
      {"mebibytes", &settings.mebibytes},   {"peers", &settings.peers},
      {"integrated", &settings.integrated}};
  for (std::string key; std::getline(words >> std::ws, key, '=');) {
    if (key == "broken_kernel") {
      words >> settings.broken_kernel;
    } else {
      words >> *numbers.at(key);
    }
  }
}

Machine& machine() {
  static Machine& only = *new Machine;  // Threads may outlive the static objects.
  return only;
}

ContextStack& context_stack() {
  [[gnu::tls_model("initial-exec")]] thread_local ContextStack stack{};
  return stack;
}

Card& Machine::current() {
  const ContextStack& stack = context_stack();
  require(stack.size > 0 && stack.cards[stack.size - 1]->retained > 0, "no context is current");
  return *stack.cards[stack.size - 1];
}

int Machine::count_call(std::string_view function) {
  auto* entry = std::ranges::find_if(
      calls, [&](const auto& known) { return known.first == function || known.first.empty(); });
  *entry = {function, entry->second + 1};
  if (calls_until_failure == 0 || function.find(failing_name) == std::string_view::npos) return 0;
  if (--calls_until_failure > 0) return 0;
  failed_function = function;
  return failing_code;
}

void Machine::record_misuse(std::string_view function, const char* what) noexcept {
  std::fprintf(stderr, "stand-in misuse: %.*s: %s\n", static_cast<int>(function.size()), function.data(),
               what);
  misuses.append(function).append(": ").append(what).append("\n");
}

void reset(const Settings& settings) {
  Machine& own = machine();
  const std::lock_guard lock(own.mutex);
  own.settings = settings;
  own.cards = {};
  own.calls = {};
  own.misuses.clear();
  own.longest_backlog = 0;
  own.calls_until_failure = 0;
}

void fail_call(std::string_view name, std::int64_t number, int code) {
  const std::lock_guard lock(machine().mutex);
  machine().failing_name = name;
  machine().calls_until_failure = number;
  machine().failing_code = code;
  machine().failed_function = {};
}

std::string_view stop_failing() {
  const std::lock_guard lock(machine().mutex);
  machine().calls_until_failure = 0;
  return machine().failed_function;
}

void lose_card(int card, int operations) {
  const std::lock_guard lock(machine().mutex);
  machine().cards.at(card).operations_left = operations;
}

std::int64_t calls_of(std::string_view function) {
  const std::lock_guard lock(machine().mutex);
  std::int64_t count = 0;
  for (const auto& [name, calls] : machine().calls) count += name.starts_with(function) ? calls : 0;
  return count;
}

std::size_t operations_waiting() {
  const std::lock_guard lock(machine().mutex);
  std::size_t count = 0;
  for (const auto& [handle, object] : machine().objects) {
    if (const auto* stream = dynamic_cast<const Stream*>(object.get())) count += stream->waiting.size();
  }
  return count;
}

std::size_t longest_backlog() {
  const std::lock_guard lock(machine().mutex);
  return machine().longest_backlog;
}

std::size_t objects_alive() {
  const std::lock_guard lock(machine().mutex);
  std::size_t count = machine().objects.size();
  for (const Card& card : machine().cards) count += card.retained;
  return count;
}

void forgive_misuses() {
  const std::lock_guard lock(machine().mutex);
  machine().misuses.clear();
}

std::string misuses() {
  const std::lock_guard lock(machine().mutex);
  return machine().misuses;
}

}  // namespace keel::standin
