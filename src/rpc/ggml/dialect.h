#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "keel/base/status.h"

namespace keel::worker::ggml {

/// A version of ggml's RPC protocol. Those with one major version pass the same handshake, but may number
/// their ops differently.
struct Dialect {
  std::uint8_t major = 0;
  std::uint8_t minor = 0;
  std::uint8_t patch = 0;

  static std::span<const Dialect> all();
  /// From a name such as "ggml-4.0.0".
  static Result<Dialect> named(std::string_view name);
  std::string name() const;

  /// Such as "MUL_MAT". Empty for a number that is not assigned.
  std::string_view op_name(std::uint32_t number) const;

  auto operator<=>(const Dialect&) const = default;
};

}  // namespace keel::worker::ggml
