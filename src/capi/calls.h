#pragma once

#include <algorithm>
#include <cstring>
#include <span>

#include "base/errors.h"
#include "keel/base/progress.h"
#include "keel/keel.h"

// What every function of the C interface does at its border.

namespace keel::capi {

/// Keeps a failure for `keel_last_error`.
keel_status conclude(const Status& outcome) noexcept;

template <class Body>
keel_status call(Body body) noexcept {
  return conclude(guarded([&]() -> Status { return body(); }));
}

inline Status need(const void* pointer, std::string_view name) {
  return pointer != nullptr ? Status() : error(kInvalid, "{} is null", name);
}

template <class T>
Result<std::span<const T>> span_of(const T* first, std::size_t count, std::string_view name) {
  if (count > 0) KEEL_TRY(need(static_cast<const void*>(first), name));
  return std::span(first, count);
}

/// `make` returns a Result of what the handle holds.
template <class Handle, class Make>
keel_status create(Handle** out, Make make) noexcept {
  return call([&]() -> Status {
    KEEL_TRY(need(static_cast<const void*>(out), "the place for the handle"));
    *out = nullptr;
    KEEL_ASSIGN(auto held, make());
    *out = new Handle{std::move(held)};  // NOLINT(bugprone-unhandled-exception-at-new): `call` catches.
    return {};
  });
}

template <class Handle>
keel_status destroy(Handle* handle, std::string_view name) noexcept {
  Status outcome = need(handle, name);
  delete handle;
  return conclude(outcome);
}

/// Each struct's size in the version that introduced it. These stay as they are when fields are added.
template <class Struct>
inline constexpr std::size_t kFirstSize = 0;
// NOLINTBEGIN(bugprone-macro-parentheses): it is a declaration.
#define KEEL_FIRST_ENDS_WITH(Struct, field)         \
  template <>                                       \
  inline constexpr std::size_t kFirstSize<Struct> = \
      offsetof(Struct, field) + sizeof(decltype(Struct::field))
// NOLINTEND(bugprone-macro-parentheses)
KEEL_FIRST_ENDS_WITH(keel_device_info, memory_free);
KEEL_FIRST_ENDS_WITH(keel_array_info, bytes);
KEEL_FIRST_ENDS_WITH(keel_model_options, progress);
KEEL_FIRST_ENDS_WITH(keel_model_info, end_token_count);
KEEL_FIRST_ENDS_WITH(keel_message, content);
KEEL_FIRST_ENDS_WITH(keel_chat_options, variables);
KEEL_FIRST_ENDS_WITH(keel_context_options, progress);
KEEL_FIRST_ENDS_WITH(keel_sampling, presence_penalty);
KEEL_FIRST_ENDS_WITH(keel_request, json_schema);
KEEL_FIRST_ENDS_WITH(keel_tool_call, arguments);
KEEL_FIRST_ENDS_WITH(keel_tool, is_strict);
KEEL_FIRST_ENDS_WITH(keel_chat, reasoning_budget);
KEEL_FIRST_ENDS_WITH(keel_embedder_options, progress);
KEEL_FIRST_ENDS_WITH(keel_embed_options, progress);
#undef KEEL_FIRST_ENDS_WITH

Status check_size(std::size_t size, std::size_t least);

/// The caller's struct, or zeros for null. One from a later version must leave the fields that this lacks at
/// 0.
template <class Struct>
requires(kFirstSize<Struct> > 0) Result<Struct> read_struct(const Struct* given) {
  Struct known{};
  if (given == nullptr) return known;
  KEEL_TRY(check_size(given->size, kFirstSize<Struct>));
  const std::size_t common = std::min(given->size, sizeof known);
  const std::span bytes(reinterpret_cast<const unsigned char*>(given), given->size);
  if (std::ranges::any_of(bytes.subspan(common), [](unsigned char byte) { return byte != 0; }))
    return Status(StatusCode::kUnsupported, "a struct sets a field that this version of Keel does not know");
  std::memcpy(&known, given, common);
  return known;
}

/// Leaves the size, and any fields of a later version, as they are.
template <class Struct>
requires(kFirstSize<Struct> > 0) Status write_struct(Struct* target, Struct value) {
  KEEL_TRY(need(target, "the struct to fill"));
  KEEL_TRY(check_size(target->size, kFirstSize<Struct>));
  value.size = target->size;
  std::memcpy(target, &value, std::min(value.size, sizeof value));
  return {};
}

ProgressCallback progress_of(const keel_progress* progress);

}  // namespace keel::capi
