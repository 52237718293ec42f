#include "base/errors.h"

#include <array>
#include <cerrno>
#include <new>
#include <stdexcept>
#include <system_error>

#include "base/escapes.h"

namespace keel {

Status make_error(StatusCode code, fmt::string_view format, fmt::format_args args) noexcept {
  try {
    return {code, fmt::vformat(format, args)};
  } catch (...) {
    return {code, {}};
  }
}

Status system_failure(int error_number, std::string_view what) noexcept {
  return guarded([&] {
    if (error_number == ENOMEM) return error(StatusCode::kOutOfMemory, "{}: out of memory", what);
    const std::string reason = std::generic_category().message(error_number);
    if (error_number == ENOSPC || error_number == EDQUOT) {
      return error(StatusCode::kIoError, "{}: the disk is full ({}). Free some space or choose another disk.",
                   what, reason);
    }
    const bool missing = error_number == ENOENT || error_number == ENOTDIR;
    return error(missing ? StatusCode::kNotFound : StatusCode::kIoError, "{}: {}", what, reason);
  });
}

Status current_exception_status() noexcept {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    return {StatusCode::kOutOfMemory,
            "out of memory. Close other programs, or use a smaller model or context."};
  } catch (const std::length_error& failure) {
    return error(StatusCode::kOutOfMemory, "out of memory: a size is too large ({})", failure.what());
  } catch (const std::system_error& failure) {
    return {failure.code() == std::errc::not_enough_memory ? StatusCode::kOutOfMemory : StatusCode::kIoError,
            failure.what()};
  } catch (const std::exception& failure) {
    return error(StatusCode::kInternal, "internal error: {}", failure.what());
  } catch (...) {
    return {StatusCode::kInternal, "internal error: unknown exception"};
  }
}

std::string format_bytes(std::uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double value = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; value >= 1024; ++unit) value /= 1024;
  return fmt::format("{:.1f} {}", value, kUnits.at(unit));
}

std::string printable(std::string_view text) {
  constexpr std::size_t kLimit = 120;
  const auto continues_character = [](char byte) {
    return (static_cast<unsigned char>(byte) & 0xC0) == 0x80;
  };
  std::size_t length = std::min(text.size(), kLimit);
  while (length > 0 && length < text.size() && continues_character(text[length])) --length;
  const std::string out = text::escaped(text.substr(0, length), text::can_disguise);
  return length < text.size() ? out + "..." : out;
}

}  // namespace keel
