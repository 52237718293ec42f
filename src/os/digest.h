#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "keel/base/status.h"

// Cryptographic hashes. OpenSSL's libcrypto computes them, and is loaded on first use. A digest is raw bytes.

struct evp_md_ctx_st;

namespace keel {

inline constexpr std::size_t kSha256Bytes = 32;

Result<std::string> sha256(std::span<const std::byte> bytes);

/// Computes the digest of bytes that arrive in pieces.
class Hasher {
 public:
  enum class Algorithm : std::uint8_t { kSha1, kSha256 };

  /// Fails with kUnsupported if libcrypto cannot be loaded.
  static Status available();
  static Result<Hasher> start(Algorithm algorithm);

  Status update(std::span<const std::byte> bytes);
  /// Returns the digest. The hasher cannot be used after that.
  Result<std::string> finish();

 private:
  using Context = std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)>;
  explicit Hasher(Context context) : context_(std::move(context)) {}

  Context context_;
};

}  // namespace keel
