#include "client/cpp/client_options.h"

#include <openssl/pem.h>

#include <algorithm>
#include <memory>

#include "absl/strings/ascii.h"
#include "client/cpp/data/errors.h"
#include "common/address.h"

namespace quantd {
namespace {

// Null unless the text holds such an object, without a password.
template <typename T>
std::shared_ptr<T> ReadPem(const std::string& text,
                           T* (*read)(BIO*, T**, pem_password_cb*, void*),
                           void (*release)(T*)) {
  const std::shared_ptr<BIO> source(BIO_new_mem_buf(text.c_str(), -1),
                                    BIO_free);
  const auto no_password = [](char*, int, int, void*) { return -1; };
  return {read(source.get(), nullptr, no_password, nullptr), release};
}

absl::Status CheckTls(const TlsOptions& tls) {
  if (!tls.authorities.empty() &&
      !ReadPem(tls.authorities, PEM_read_bio_X509, X509_free)) {
    return BadInput("the TLS authority is not a certificate in PEM form");
  }
  if (tls.certificate.empty() != tls.key.empty()) {
    return BadInput("mutual TLS needs both a certificate and its key");
  }
  if (tls.key.empty()) return absl::OkStatus();
  const auto certificate =
      ReadPem(tls.certificate, PEM_read_bio_X509, X509_free);
  const auto key = ReadPem(tls.key, PEM_read_bio_PrivateKey, EVP_PKEY_free);
  if (!certificate) return BadInput("the TLS certificate is not in PEM form");
  if (!key) {
    return BadInput("the TLS key is not in PEM form, or has a password");
  }
  if (X509_check_private_key(certificate.get(), key.get()) != 1) {
    return BadInput("the TLS key does not belong to the certificate");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckCredentials(const ClientOptions& options) {
  if (!std::ranges::all_of(options.token, absl::ascii_isgraph)) {
    return BadInput("the token must be one word of printable ASCII, without ",
                    "the tenant's name");
  }
  if (options.tls) return CheckTls(*options.tls);
  if (options.token.empty() || options.allow_plaintext_token ||
      IsUnixSocket(options.address) || IsLoopback(options.address)) {
    return absl::OkStatus();
  }
  return BadInput("the token would travel to ", options.address,
                  " unencrypted; give --tls, or --insecure to allow that");
}

}  // namespace quantd
