#include "hub/checksum.h"

#include <openssl/evp.h>

#include <array>

#include "base/errors.h"
#include "os/shared_library.h"

namespace keel::hub {
namespace {

struct CryptoApi {
  decltype(&EVP_MD_CTX_new) context_new;
  decltype(&EVP_MD_CTX_free) context_free;
  decltype(&EVP_sha1) sha1;
  decltype(&EVP_sha256) sha256;
  decltype(&EVP_DigestInit_ex) init;
  decltype(&EVP_DigestUpdate) update;
  decltype(&EVP_DigestFinal_ex) finish;
};

Result<CryptoApi> load_crypto() {
  const Result<SharedLibrary> library =
      SharedLibrary::open({"libcrypto.so.3", "libcrypto.so.1.1", "libcrypto.so"});
  if (!library.ok()) {
    return error(StatusCode::kUnsupported,
                 "verifying a download needs OpenSSL ({}). Install it (Debian: libssl3).",
                 library.status().message());
  }
  CryptoApi api{};
  KEEL_TRY(library->bind("EVP_MD_CTX_new", api.context_new));
  KEEL_TRY(library->bind("EVP_MD_CTX_free", api.context_free));
  KEEL_TRY(library->bind("EVP_sha1", api.sha1));
  KEEL_TRY(library->bind("EVP_sha256", api.sha256));
  KEEL_TRY(library->bind("EVP_DigestInit_ex", api.init));
  KEEL_TRY(library->bind("EVP_DigestUpdate", api.update));
  KEEL_TRY(library->bind("EVP_DigestFinal_ex", api.finish));
  return api;
}

const Result<CryptoApi>& crypto() {
  static const Result<CryptoApi> api = load_crypto();
  return api;
}

Status check(bool succeeded) {
  return succeeded ? Status() : Status(StatusCode::kIoError, "OpenSSL cannot compute the checksum");
}

}  // namespace

Checksum::Kind Checksum::kind_of(std::string_view etag) {
  if (etag.find_first_not_of("0123456789abcdefABCDEF") != std::string_view::npos) return Kind::kNone;
  if (etag.size() == 64) return Kind::kSha256;
  return etag.size() == 40 ? Kind::kGitBlob : Kind::kNone;
}

Status Checksum::available() { return crypto().status(); }

Result<Checksum> Checksum::start(Kind kind, std::uint64_t size) {
  KEEL_TRY(available());
  const CryptoApi& api = *crypto();
  Context context(api.context_new(), api.context_free);
  const EVP_MD* algorithm = kind == Kind::kSha256 ? api.sha256() : api.sha1();
  KEEL_TRY(check(context && api.init(context.get(), algorithm, nullptr) == 1));
  Checksum checksum(std::move(context));
  if (kind == Kind::kGitBlob) {
    const std::string header = fmt::format("blob {}{}", size, '\0');
    KEEL_TRY(checksum.update(std::as_bytes(std::span(header))));
  }
  return checksum;
}

Status Checksum::update(std::span<const std::byte> bytes) {
  return check(crypto()->update(context_.get(), bytes.data(), bytes.size()) == 1);
}

Result<std::string> Checksum::finish() {
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned length = 0;
  KEEL_TRY(check(crypto()->finish(context_.get(), digest.data(), &length) == 1));
  std::string hex;
  for (const unsigned char byte : std::span(digest).first(length)) hex += fmt::format("{:02x}", byte);
  return hex;
}

}  // namespace keel::hub
