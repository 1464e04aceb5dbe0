#include "server/store/blob_key.h"

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "common/limits.h"
#include "common/sha256.h"
#include "quantd/v1/data.pb.h"
#include "server/store/names.h"
#include "server/tenant.h"

namespace quantd {

absl::StatusOr<BlobKey> BlobKey::Parse(const Tenant& tenant,
                                       const v1::Digest& digest) {
  const std::string& sha256 = digest.sha256();
  if (!IsSha256(sha256)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "expected a sha256 of 64 lower-case hexadecimal digits, got '", sha256,
        "'"));
  }
  BlobKey key(tenant, sha256, digest.size_bytes());
  if (key.size() > kMaxModelBytes) {
    return absl::InvalidArgumentError(absl::StrCat(
        key.Describe(), " is over the limit of ", kMaxModelBytes, " bytes"));
  }
  return key;
}

BlobKey BlobKey::Of(const Tenant& tenant, std::string_view bytes) {
  return {tenant, Sha256Hex(bytes), bytes.size()};
}

v1::Digest BlobKey::ToDigest() const {
  v1::Digest digest;
  digest.set_sha256(sha256_);
  digest.set_size_bytes(size_);
  return digest;
}

std::string BlobKey::Describe() const {
  return absl::StrCat("blob ", sha256_, " (", size_, " bytes)");
}

}  // namespace quantd
