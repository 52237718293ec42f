#include "rpc/wire/credentials.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>

#include <memory>

namespace keel::wire {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t kKeyBytes = 32;
constexpr const char* kAuthorityName = "keel-authority";

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

Status openssl_failed() { return {StatusCode::kInternal, "OpenSSL cannot make a TLS certificate"}; }

const unsigned char* as_unsigned(const char* text) { return reinterpret_cast<const unsigned char*>(text); }

/// A P-256 key, by way of its DER form in RFC 5915. Clearing the top bit keeps it below the group's order.
Owned<EVP_PKEY> key_from(std::string scalar) {
  scalar[0] = static_cast<char>(scalar[0] & 0x7F);
  const std::string der = std::string("\x30\x31\x02\x01\x01\x04\x20"sv)
                              .append(scalar)
                              .append("\xa0\x0a\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07"sv);
  const unsigned char* start = as_unsigned(der.data());
  return {d2i_PrivateKey(EVP_PKEY_EC, nullptr, &start, static_cast<long>(der.size())), EVP_PKEY_free};
}

template <class Write>
Result<std::string> to_pem(Write write) {
  const Owned<BIO> memory(BIO_new(BIO_s_mem()), BIO_free_all);
  if (!memory || write(memory.get()) != 1) return openssl_failed();
  char* text = nullptr;
  const long size = BIO_get_mem_data(memory.get(), &text);
  return std::string(text, static_cast<std::size_t>(size));
}

bool set_common_name(X509_NAME* name, const char* text) {
  return X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC, as_unsigned(text), -1, -1, 0) == 1;
}

/// It never expires, so that the machines' clocks do not matter.
Result<std::string> certify(const char* subject, EVP_PKEY* key, EVP_PKEY* authority, int extension_id,
                            const char* extension_text) {
  const Owned<X509> owned(X509_new(), X509_free);
  const Owned<X509_EXTENSION> extension(X509V3_EXT_conf_nid(nullptr, nullptr, extension_id, extension_text),
                                        X509_EXTENSION_free);
  X509* certificate = owned.get();
  const bool made =
      owned && extension && key != nullptr && authority != nullptr && X509_set_version(certificate, 2) == 1 &&
      ASN1_INTEGER_set(X509_get_serialNumber(certificate), key == authority ? 1 : 2) == 1 &&
      ASN1_TIME_set_string_X509(X509_getm_notBefore(certificate), "19700101000000Z") == 1 &&
      ASN1_TIME_set_string_X509(X509_getm_notAfter(certificate), "99991231235959Z") == 1 &&
      set_common_name(X509_get_subject_name(certificate), subject) &&
      set_common_name(X509_get_issuer_name(certificate), kAuthorityName) &&
      X509_set_pubkey(certificate, key) == 1 && X509_add_ext(certificate, extension.get(), -1) == 1 &&
      X509_sign(certificate, authority, EVP_sha256()) > 0;
  if (!made) return openssl_failed();
  return to_pem([&](BIO* out) { return PEM_write_bio_X509(out, certificate); });
}

}  // namespace

Result<Credentials> Credentials::derive(std::string_view secret) {
  const std::string salt = "keel worker 1";
  std::string derived(2 * kKeyBytes, '\0');
  if (EVP_PBE_scrypt(secret.data(), secret.size(), as_unsigned(salt.data()), salt.size(), 1 << 14, 8, 1, 0,
                     reinterpret_cast<unsigned char*>(derived.data()), derived.size()) != 1) {
    return Status(StatusCode::kOutOfMemory, "cannot derive keys from the secret: out of memory");
  }
  Credentials credentials;
  credentials.authority_key_ = derived.substr(0, kKeyBytes);
  credentials.proof_ = derived.substr(kKeyBytes);
  return credentials;
}

Result<std::string> Credentials::authority() const {
  const Owned<EVP_PKEY> key = key_from(authority_key_);
  return certify(kAuthorityName, key.get(), key.get(), NID_basic_constraints, "critical,CA:TRUE");
}

Result<Credentials::Identity> Credentials::make_identity() const {
  const Owned<EVP_PKEY> key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"), EVP_PKEY_free);
  Identity identity;
  KEEL_ASSIGN(identity.certificate,
              certify(kCertificateName, key.get(), key_from(authority_key_).get(), NID_subject_alt_name,
                      (std::string("DNS:") + kCertificateName).c_str()));
  KEEL_ASSIGN(identity.private_key, to_pem([&](BIO* out) {
                return PEM_write_bio_PrivateKey(out, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
              }));
  return identity;
}

Result<std::string> random_bytes(std::size_t count) {
  std::string bytes(count, '\0');
  if (RAND_bytes(reinterpret_cast<unsigned char*>(bytes.data()), static_cast<int>(count)) == 1) return bytes;
  return Status(StatusCode::kInternal, "OpenSSL has no random numbers");
}

bool equal_in_constant_time(std::string_view a, std::string_view b) {
  return a.size() == b.size() && CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

}  // namespace keel::wire
