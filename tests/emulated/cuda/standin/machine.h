#pragma once

#include <cuda.h>

#include <array>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <utility>

#include "control.h"

/// A card and its primary context.
struct CUctx_st {
  int retained = 0;
  CUresult sticky = CUDA_SUCCESS;
  std::optional<int> operations_left;
  std::size_t used_bytes = 0;
  unsigned peers = 0;  ///< A bit for each card that this one may reach.
};

namespace keel::standin {

using Card = CUctx_st;

struct Misuse : std::runtime_error {
  using std::runtime_error::runtime_error;
};
inline void require(bool holds, const char* otherwise) {
  if (!holds) throw Misuse(otherwise);
}

/// Whatever a handle stands for.
struct Object {
  virtual ~Object() = default;
  Card* card = nullptr;
};

struct Stream;

/// What several streams do together, once all have reached it.
struct Meeting {
  std::list<std::weak_ptr<Stream>> streams;
  std::function<void()> work;
  std::shared_ptr<bool> aborted;
};

struct Operation {
  std::function<void()> work;
  std::shared_ptr<Meeting> meeting;
};

/// It does its work only when something waits for it, or has asked about it several times.
struct Stream : Object, std::enable_shared_from_this<Stream> {
  std::list<Operation> waiting;
  std::uint64_t done = 0;
  unsigned queries = 0;
  std::optional<std::list<Operation>> captured;

  void add(Operation operation);
  std::uint64_t end() const { return done + waiting.size(); }
  /// Does the next operation. False if it cannot be done.
  bool advance();
};

struct Machine {
  Machine();

  int number_of(const Card* card) const { return static_cast<int>(card - cards.data()); }
  std::uint64_t tag_of(const Card* card) const {
    return static_cast<std::uint64_t>(number_of(card) + 1) << 48;
  }

  /// Registers an object of the card, and returns its handle.
  template <class Handle, class T>
  Handle adopt(std::shared_ptr<T> object, Card& card) {
    object->card = &card;
    return reinterpret_cast<Handle>(objects.emplace(object.get(), object).first->first);
  }
  template <class T>
  T& find(void* handle) {
    const auto found = objects.find(handle);
    T* object = found == objects.end() ? nullptr : dynamic_cast<T*>(found->second.get());
    require(object != nullptr, "the handle is not valid");
    return *object;
  }
  /// Likewise, for an object of the current context.
  template <class T>
  T& find_own(void* handle) {
    T& object = find<T>(handle);
    require(object.card == &current(), "the handle belongs to another context");
    return object;
  }
  template <class T>
  void destroy(void* handle) {
    find<T>(handle);
    objects.erase(handle);
  }

  static Card& current();
  /// Counts a call, and returns the code with which it is to fail, or 0.
  int count_call(std::string_view function);
  void record_misuse(std::string_view function, const char* what) noexcept;

  std::mutex mutex;
  Settings settings;
  bool started = false;
  std::array<Card, 8> cards;
  std::map<void*, std::shared_ptr<Object>> objects;
  std::string misuses;
  std::size_t longest_backlog = 0;

  std::array<std::pair<std::string_view, std::int64_t>, 64> calls;
  std::string_view failing_name;
  std::int64_t calls_until_failure = 0;
  int failing_code = 0;
  std::string_view failed_function;
  bool call_fails = false;  ///< The one under way.
};
Machine& machine();

/// A thread's stack of contexts.
struct ContextStack {
  std::array<Card*, 8> cards;
  std::size_t size;
};
ContextStack& context_stack();

/// The host's view of bytes that must lie within one allocation of the card.
std::byte* card_bytes(const Card& card, CUdeviceptr address, std::size_t size);

/// What a library returns for each kind of failure.
template <class Code>
struct Codes {
  Code misuse;
  Code no_memory;
};
inline constexpr Codes<CUresult> kDriverCodes{CUDA_ERROR_INVALID_VALUE, CUDA_ERROR_OUT_OF_MEMORY};

enum class Effect : std::uint8_t { kAny, kFrees };

/// The frame of each function of the three libraries.
template <class Code, class Body>
Code call(Codes<Code> codes, std::string_view function, Effect effect, Body body) noexcept {
  const std::lock_guard lock(machine().mutex);
  const auto injected = static_cast<Code>(machine().count_call(function));
  machine().call_fails = injected != Code{};
  if (injected != Code{} && effect != Effect::kFrees) return injected;
  try {
    const Code own = body();
    return injected != Code{} ? injected : own;
  } catch (const Misuse& misuse) {
    machine().record_misuse(function, misuse.what());
    return codes.misuse;
  } catch (const std::bad_alloc&) {
    return codes.no_memory;
  }
}

/// For a function of the driver that needs a current context, and that a sticky error fails.
template <class Body>
CUresult in_context(std::string_view function, Body body, Effect effect = Effect::kAny) noexcept {
  return call(kDriverCodes, function, effect, [&] {
    Card& card = Machine::current();
    if (card.sticky != CUDA_SUCCESS && effect != Effect::kFrees) return card.sticky;
    const CUresult own = body(card);
    return card.sticky != CUDA_SUCCESS ? card.sticky : own;
  });
}

template <class T>
CUresult destroy_in_context(std::string_view function, void* handle) noexcept {
  const auto body = [&](Card& /*card*/) {
    machine().find_own<T>(handle);
    machine().destroy<T>(handle);
    return CUDA_SUCCESS;
  };
  return in_context(function, body, Effect::kFrees);
}

}  // namespace keel::standin
