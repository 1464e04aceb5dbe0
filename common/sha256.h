#ifndef QUANTD_COMMON_SHA256_H_
#define QUANTD_COMMON_SHA256_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace quantd {

// An incremental SHA-256. Not thread-safe.
class Sha256 {
 public:
  Sha256();

  void Update(std::string_view bytes);

  // 64 lower-case hexadecimal digits. Call it once, last.
  std::string FinishHex();
  // In its place: the first 16 of them, as a number.
  uint64_t FinishShort();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

std::string Sha256Hex(std::string_view bytes);

}  // namespace quantd

#endif  // QUANTD_COMMON_SHA256_H_
