#include "keel/base/status.h"

#include <new>

namespace keel {

std::string_view to_string(StatusCode code) noexcept {
  switch (code) {
    case StatusCode::kOk: return "ok";
    case StatusCode::kInvalidArgument: return "invalid argument";
    case StatusCode::kOutOfRange: return "out of range";
    case StatusCode::kNotFound: return "not found";
    case StatusCode::kBadData: return "bad data";
    case StatusCode::kUnsupported: return "unsupported";
    case StatusCode::kOutOfMemory: return "out of memory";
    case StatusCode::kIoError: return "input/output error";
    case StatusCode::kCancelled: return "cancelled";
    case StatusCode::kInternal: return "internal error";
    case StatusCode::kUnavailable: return "unavailable";
    case StatusCode::kPermissionDenied: return "permission denied";
  }
  return "unknown error";
}

Status::Status(StatusCode code, std::string_view message) noexcept : code_(code) {
  if (ok() || message.empty()) return;
  try {
    message_ = std::make_shared<const std::string>(message);
  } catch (const std::bad_alloc&) {
    message_ = nullptr;
  }
}

Status Status::within(std::string_view context) const noexcept {
  return with_message(context, ": ", message());
}

Status Status::with_remedy(std::string_view remedy) const noexcept {
  const std::string_view text = message();
  const std::size_t end = text.size() - (text.ends_with('.') ? 1 : 0);
  return with_message(text.substr(0, end), remedy, text.substr(end));
}

Status Status::with_cause(Cause cause, std::int32_t suggestion) const noexcept {
  if (ok()) return *this;
  Status changed = *this;
  changed.cause_ = cause;
  changed.suggestion_ = suggestion;
  return changed;
}

Status Status::with_message(std::string_view first, std::string_view second,
                            std::string_view third) const noexcept {
  if (ok()) return *this;
  try {
    Status changed = *this;
    changed.message_ = std::make_shared<const std::string>(std::string(first).append(second).append(third));
    return changed;
  } catch (const std::bad_alloc&) {
    return *this;
  }
}

}  // namespace keel
