#pragma once

#include <string>
#include <string_view>

#include "keel/base/status.h"

namespace keel::wire {

/// The name in every worker's certificate, whatever its address.
inline constexpr const char* kCertificateName = "keel-worker";

/// All that TLS needs, made from the shared secret alone. Both ends derive the same certificate authority. A
/// worker signs its own certificate with it, and a client trusts no other; the client then sends the proof.
class Credentials {
 public:
  /// Slow on purpose, since whoever sees a certificate can test guesses of the secret against it.
  static Result<Credentials> derive(std::string_view secret);

  const std::string& proof() const { return proof_; }
  /// In PEM, like the two below.
  Result<std::string> authority() const;

  struct Identity {
    std::string private_key;
    std::string certificate;
  };
  /// With a fresh key.
  Result<Identity> make_identity() const;

 private:
  std::string authority_key_;
  std::string proof_;
};

/// Returns bytes from the system's secure random source.
Result<std::string> random_bytes(std::size_t count);
/// Compares secrets. The time that it takes depends only on their sizes.
bool equal_in_constant_time(std::string_view a, std::string_view b);

}  // namespace keel::wire
