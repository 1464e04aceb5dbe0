#ifndef QUANTD_SERVER_STORE_BLOB_KEY_H_
#define QUANTD_SERVER_STORE_BLOB_KEY_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "quantd/v1/data.pb.h"
#include "server/tenant.h"

namespace quantd {

// Names one tenant's blob. A key is always well-formed, so no digest that a
// client sends can become a path outside the store.
class BlobKey {
 public:
  static absl::StatusOr<BlobKey> Parse(const Tenant& tenant,
                                       const v1::Digest& digest);
  static BlobKey Of(const Tenant& tenant, std::string_view bytes);

  const Tenant& tenant() const { return tenant_; }
  const std::string& sha256() const { return sha256_; }
  uint64_t size() const { return size_; }

  v1::Digest ToDigest() const;
  // For messages, such as "blob 2cf2...9824 (5 bytes)".
  std::string Describe() const;

  auto operator<=>(const BlobKey&) const = default;

 private:
  BlobKey(Tenant tenant, std::string sha256, uint64_t size)
      : tenant_(std::move(tenant)), sha256_(std::move(sha256)), size_(size) {}

  Tenant tenant_;
  std::string sha256_;
  uint64_t size_;
};

}  // namespace quantd

#endif  // QUANTD_SERVER_STORE_BLOB_KEY_H_
