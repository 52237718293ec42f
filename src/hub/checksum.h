#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "keel/base/status.h"

struct evp_md_ctx_st;

namespace keel::hub {

/// A file's checksum as the hub states it, computed by libcrypto, which is loaded on first use.
class Checksum {
 public:
  enum class Kind : std::uint8_t {
    kNone,
    kGitBlob,  ///< Git's SHA-1, for small files.
    kSha256,   ///< For files in Git LFS.
  };

  static Kind kind_of(std::string_view etag);
  /// Whether checksums can be computed on this machine.
  static Status available();
  /// For a file of `size` bytes. `kind` is not kNone.
  static Result<Checksum> start(Kind kind, std::uint64_t size);

  Status update(std::span<const std::byte> bytes);
  /// In lower-case hexadecimal.
  Result<std::string> finish();

 private:
  using Context = std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)>;
  explicit Checksum(Context context) : context_(std::move(context)) {}

  Context context_;
};

}  // namespace keel::hub
