#include "common/sha256.h"

#include <openssl/evp.h>
#include <openssl/sha.h>

#include <string>
#include <string_view>

#include "absl/log/check.h"
#include "absl/strings/escaping.h"

namespace quantd {

Sha256::Sha256() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  CHECK(EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr));
}

void Sha256::Update(std::string_view bytes) {
  CHECK(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()));
}

std::string Sha256::FinishHex() {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  CHECK(EVP_DigestFinal_ex(context_.get(),
                           reinterpret_cast<unsigned char*>(digest.data()),
                           nullptr));
  return absl::BytesToHexString(digest);
}

uint64_t Sha256::FinishShort() {
  return std::stoull(FinishHex().substr(0, 16), nullptr, 16);
}

std::string Sha256Hex(std::string_view bytes) {
  Sha256 hash;
  hash.Update(bytes);
  return hash.FinishHex();
}

}  // namespace quantd
