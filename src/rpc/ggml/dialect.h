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
  std::uint8_t commands = 0;     ///< It has the first so many of kCommandNames.
  std::string_view missing_ops;  ///< Those of kOpNames that it does not have.

  /// The oldest first.
  static std::span<const Dialect> all();
  /// From a name such as "ggml-4.0.0". The name "ggml" stands for the newest.
  static Result<Dialect> named(std::string_view name);
  std::string name() const;

  /// Whether a command that has nothing to say gets an empty reply, rather than none.
  bool has_empty_replies() const { return major < 6; }
  /// Whether the server invites hashes in its greeting, and the client says which writes to cache.
  bool negotiates_caching() const { return major >= 10; }
  /// Whether graphs have ids, under which the server stores them. Without ids, it stores only the last.
  bool has_graph_ids() const { return major >= 8; }

  // These return a name such as "MUL_MAT", which is empty for a number that is not assigned.
  std::string_view op_name(std::uint32_t number) const;
  std::string_view command_name(std::uint32_t number) const;
};

// These have the same numbers in every dialect.
std::string_view type_name(std::uint64_t number);
std::string_view unary_name(std::uint32_t number);
std::string_view glu_name(std::uint32_t number);

}  // namespace keel::worker::ggml
