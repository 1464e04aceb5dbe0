#ifndef QUANTD_SERVER_STORE_BUCKET_CLAIM_H_
#define QUANTD_SERVER_STORE_BUCKET_CLAIM_H_

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/periodic.h"
#include "server/store/object_store.h"

namespace quantd {

// A server without Temporal takes every unfinished job in its bucket for its
// own, so nobody else may use that. The object `owner` says who does: a
// cluster, for good, or one server, for as long as it renews its claim.
class BucketClaim {
 public:
  // Both wait for a dead server's claim to run out, and refuse a live one's.
  static absl::Status ForCluster(ObjectStore& bucket);
  // A server that starts again on the same cache need not wait. One that has
  // lost its claim sends itself SIGTERM.
  static absl::StatusOr<std::unique_ptr<BucketClaim>> ForOneServer(
      ObjectStore& bucket, const std::filesystem::path& cache_folder,
      absl::Duration term);

  ~BucketClaim();

 private:
  BucketClaim(ObjectStore& bucket, std::string name)
      : bucket_(bucket), name_(std::move(name)) {}

  ObjectStore& bucket_;
  const std::string name_;
  std::optional<Periodic> renewals_;
};

}  // namespace quantd

#endif  // QUANTD_SERVER_STORE_BUCKET_CLAIM_H_
