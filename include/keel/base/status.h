#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace keel {

/// The kind of a failure. A value never changes its number.
enum class StatusCode : std::uint8_t {
  kOk = 0,
  kInvalidArgument = 1,  ///< The caller asked for something that makes no sense.
  kOutOfRange = 2,       ///< A size or an index is beyond a limit.
  kNotFound = 3,         ///< A file, device or model does not exist.
  kBadData = 4,          ///< A file or a message is damaged, or is not what it claims to be.
  kUnsupported = 5,      ///< Valid, but not implemented here.
  kOutOfMemory = 6,
  kIoError = 7,  ///< The disk or the network failed.
  kCancelled = 8,
  kInternal = 9,           ///< A fault in Keel or in a backend.
  kUnavailable = 10,       ///< A device cannot be reached, or is lost with all that it held.
  kPermissionDenied = 11,  ///< A secret is missing or wrong.
};

std::string_view to_string(StatusCode code) noexcept;

/// Why something failed, in more detail than its code. keel/base/cause.h lists the values.
enum class Cause : std::uint8_t;

/// Success, or a failure with a message for the user. Programs test its code and its cause, since the wording
/// of a message may change. Copies are cheap and never fail.
class [[nodiscard]] Status {
 public:
  Status() noexcept = default;
  /// If there is no memory to store the message, `message()` returns the code's name.
  Status(StatusCode code, std::string_view message) noexcept;

  bool ok() const noexcept { return code_ == StatusCode::kOk; }
  StatusCode code() const noexcept { return code_; }
  /// `Cause::kNone` for success and for most failures.
  Cause cause() const noexcept { return cause_; }
  /// A value that would have worked, if the cause says that it comes with one. Otherwise 0.
  std::int32_t suggestion() const noexcept { return suggestion_; }
  /// The text is followed by a zero byte, and is valid as long as any copy of this status lives.
  std::string_view message() const noexcept { return message_ ? *message_ : to_string(code_); }

  // These three return a changed copy of a failure, and return success as it is. If there is no memory for
  // a longer message, the copy has the same one.

  /// Changes the message to "context: message".
  Status within(std::string_view context) const noexcept;
  /// Adds `remedy` to the end of the message, but before a final full stop.
  Status with_remedy(std::string_view remedy) const noexcept;
  /// Sets the cause and the suggestion.
  Status with_cause(Cause cause, std::int32_t suggestion = 0) const noexcept;

 private:
  Status with_message(std::string_view first, std::string_view second, std::string_view third) const noexcept;

  StatusCode code_ = StatusCode::kOk;
  Cause cause_{};
  std::int32_t suggestion_ = 0;
  std::shared_ptr<const std::string> message_;
};

/// A value, or the failure that prevented it. Check `ok()` before dereferencing.
template <class T>
class [[nodiscard]] Result {
 public:
  template <class U = T>
  requires(std::is_convertible_v<U, T> && !std::is_same_v<std::remove_cvref_t<U>, Status> &&
           !std::is_same_v<std::remove_cvref_t<U>, Result>)
      Result(U&& value)  // NOLINT(bugprone-forwarding-reference-overload): constrained above.
      : value_(std::forward<U>(value)) {}
  Result(Status failure) noexcept
      : status_(failure.ok() ? Status(StatusCode::kInternal, "a result has no value") : std::move(failure)) {}

  bool ok() const noexcept { return status_.ok(); }
  const Status& status() const noexcept { return status_; }

  T& operator*() & noexcept { return *value_; }
  const T& operator*() const& noexcept { return *value_; }
  T&& operator*() && noexcept { return *std::move(value_); }
  T* operator->() noexcept { return &*value_; }
  const T* operator->() const noexcept { return &*value_; }

 private:
  Status status_;
  std::optional<T> value_;
};

}  // namespace keel

/// Returns from the calling function if the Status is a failure.
#define KEEL_TRY(...)                                                                   \
  do {                                                                                  \
    if (::keel::Status keel_tried = (__VA_ARGS__); !keel_tried.ok()) return keel_tried; \
  } while (false)

/// `KEEL_ASSIGN(auto x, f());` declares or assigns x from the Result of f(). If that is a failure, the
/// calling function returns it.
#define KEEL_ASSIGN(target, ...) KEEL_ASSIGN_VIA(KEEL_JOIN(keel_result_, __LINE__), target, __VA_ARGS__)

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are declarations and names.
#define KEEL_ASSIGN_VIA(result, target, ...) \
  auto result = (__VA_ARGS__);               \
  if (!result.ok()) return result.status();  \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
#define KEEL_JOIN(a, b) KEEL_JOIN_EXPANDED(a, b)
#define KEEL_JOIN_EXPANDED(a, b) a##b
