#include "server/store/bucket_claim.h"

#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <sstream>

#include "absl/log/log.h"
#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/random_name.h"
#include "server/store/files.h"

namespace quantd {
namespace {

constexpr char kOwnerKey[] = "owner";
constexpr char kClusterOwner[] = "cluster";

// Stored as "NAME TERM_IN_MILLISECONDS NONCE".
struct Owner {
  std::string name;  // Empty if there is none.
  absl::Duration term;
  std::string version;
};

absl::StatusOr<Owner> ReadOwner(const ObjectStore& bucket) {
  const absl::StatusOr<ObjectStore::Object> object = bucket.Get(kOwnerKey);
  if (absl::IsNotFound(object.status())) return Owner();
  RETURN_IF_ERROR(object.status());
  Owner owner = {.version = object->version};
  int64_t milliseconds = 0;
  std::istringstream(object->bytes) >> owner.name >> milliseconds;
  owner.term = absl::Milliseconds(milliseconds);
  return owner;
}

absl::Status WriteOwner(ObjectStore& bucket, const Owner& owner) {
  return bucket.Put(
      kOwnerKey,
      absl::StrCat(owner.name, " ", absl::ToInt64Milliseconds(owner.term), " ",
                   RandomName(), "\n"),
      owner.version);
}

absl::Status TakeOver(ObjectStore& bucket, const std::string& name,
                      absl::Duration term) {
  std::optional<Owner> first_seen;
  const absl::Time start = absl::Now();
  while (true) {
    ASSIGN_OR_RETURN(const Owner owner, ReadOwner(bucket));
    if (owner.name == kClusterOwner) {
      return name == kClusterOwner
                 ? absl::OkStatus()
                 : absl::FailedPreconditionError(
                       "the bucket's prefix belongs to a cluster; give "
                       "--temporal, or stop the cluster and delete the object "
                       "`owner`");
    }
    const bool is_anothers = !owner.name.empty() && owner.name != name;
    if (is_anothers && !first_seen) {
      first_seen = owner;
      LOG(INFO)
          << "waiting to see whether another server still uses the bucket";
    }
    if (is_anothers && owner.version != first_seen->version) {
      return absl::FailedPreconditionError(
          "the bucket's prefix is in use by another quantd; for a cluster, "
          "give every node --temporal");
    }
    if (!is_anothers || absl::Now() > start + owner.term) {
      absl::Status taken = WriteOwner(bucket, {name, term, owner.version});
      if (!absl::IsAborted(taken)) return taken;
    }
    absl::SleepFor(absl::Milliseconds(250));
  }
}

}  // namespace

absl::Status BucketClaim::ForCluster(ObjectStore& bucket) {
  return TakeOver(bucket, kClusterOwner, absl::ZeroDuration());
}

absl::StatusOr<std::unique_ptr<BucketClaim>> BucketClaim::ForOneServer(
    ObjectStore& bucket, const std::filesystem::path& cache_folder,
    absl::Duration term) {
  const std::filesystem::path name_file = cache_folder / "node-id";
  const std::string name = ReadFile(name_file).value_or(RandomName());
  RETURN_IF_ERROR(ReplaceFile(cache_folder, name_file, name));
  RETURN_IF_ERROR(TakeOver(bucket, name, term));
  auto claim = absl::WrapUnique(new BucketClaim(bucket, name));
  claim->renewals_.emplace(
      term / 4, term / 4, [=, &bucket](const absl::Notification& stop) {
        const absl::StatusOr<Owner> owner = ReadOwner(bucket);
        if (!owner.ok()) return;
        if (owner->name.empty() || owner->name == name) {
          return WriteOwner(bucket, {name, term, owner->version}).IgnoreError();
        }
        LOG(ERROR) << "another server has taken the bucket over";
        kill(getpid(), SIGTERM);
        stop.WaitForNotification();
      });
  return claim;
}

BucketClaim::~BucketClaim() {
  renewals_.reset();
  if (const auto owner = ReadOwner(bucket_);
      owner.ok() && owner->name == name_) {
    bucket_.Delete(kOwnerKey, owner->version).IgnoreError();
  }
}

}  // namespace quantd
