#include "os/digest.h"

#include "base/errors.h"
#include "base/no_destructor.h"
#include "os/shared_library.h"

struct engine_st;
struct evp_md_st;

namespace keel {
namespace {

/// These functions are the same in OpenSSL 1.1 and 3. They are declared here because OpenSSL's headers differ
/// by processor, so a cross build has none.
struct CryptoApi {
  evp_md_ctx_st* (*context_new)();
  void (*context_free)(evp_md_ctx_st*);
  const evp_md_st* (*sha1)();
  const evp_md_st* (*sha256)();
  int (*init)(evp_md_ctx_st*, const evp_md_st*, engine_st*);
  int (*update)(evp_md_ctx_st*, const void*, std::size_t);
  int (*finish)(evp_md_ctx_st*, unsigned char*, unsigned*);
};

Result<CryptoApi> load_crypto() {
  const Result<SharedLibrary> library = SharedLibrary::open_for(
      {"libcrypto.so.3", "libcrypto.so.1.1", "libcrypto.so"}, "checksums need OpenSSL", "libssl3");
  KEEL_TRY(library.status());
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
  static const NoDestructor<const Result<CryptoApi>> api(load_crypto());
  return *api;
}

Status check_crypto(bool succeeded) {
  return succeeded ? Status() : Status(StatusCode::kIoError, "OpenSSL cannot compute the checksum");
}

}  // namespace

Result<std::string> sha256(std::span<const std::byte> bytes) {
  KEEL_ASSIGN(Hasher hasher, Hasher::start(Hasher::Algorithm::kSha256));
  KEEL_TRY(hasher.update(bytes));
  return hasher.finish();
}

Status Hasher::available() { return crypto().status(); }

Result<Hasher> Hasher::start(Algorithm algorithm) {
  KEEL_TRY(available());
  const CryptoApi& api = *crypto();
  Context context(api.context_new(), api.context_free);
  const evp_md_st* method = algorithm == Algorithm::kSha256 ? api.sha256() : api.sha1();
  KEEL_TRY(check_crypto(context && api.init(context.get(), method, nullptr) == 1));
  return Hasher(std::move(context));
}

Status Hasher::update(std::span<const std::byte> bytes) {
  return check_crypto(crypto()->update(context_.get(), bytes.data(), bytes.size()) == 1);
}

Result<std::string> Hasher::finish() {
  std::string digest(kSha256Bytes, '\0');  // SHA-1's is shorter.
  unsigned length = 0;
  auto* out = reinterpret_cast<unsigned char*>(digest.data());
  KEEL_TRY(check_crypto(crypto()->finish(context_.get(), out, &length) == 1));
  digest.resize(length);
  return digest;
}

}  // namespace keel
