#include "server/jobs/result_cache.h"

#include <set>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/sha256.h"
#include "server/machine.h"
#include "server/store/names.h"

namespace quantd {

std::string CacheEntryKey(const JobRecord& job, const std::string& key) {
  return absl::StrCat("cache/", job.tenant(), "/", key);
}

std::string ResultCache::KeyFor(const JobRecord& job) const {
  if (!enabled_ || job.hidden()) return "";
  return Sha256Hex(job.work().sha256() + EngineIdentity());
}

std::optional<JobRecord> ResultCache::Find(const JobRecord& job,
                                           KeepGoing keep_going) const {
  const std::string cache_key = KeyFor(job);
  if (cache_key.empty()) return std::nullopt;
  const auto find = [&]() -> absl::StatusOr<JobRecord> {
    ASSIGN_OR_RETURN(const ObjectStore::Object entry,
                     objects_.Get(CacheEntryKey(job, cache_key)));
    ASSIGN_OR_RETURN(const JobKey key,
                     JobKey::Parse(KeyOf(job).tenant, entry.bytes));
    ASSIGN_OR_RETURN(JobRecord earlier, queue_.Get(key));
    if (earlier.cache_key() != cache_key) return key.NotFound();
    RETURN_IF_ERROR(KeepResult(store_, earlier, keep_going));
    earlier.mutable_job()->set_cached(true);
    return earlier;
  };
  const absl::StatusOr<JobRecord> earlier = find();
  return earlier.ok() ? std::optional(*earlier) : std::nullopt;
}

void ResultCache::Remember(const JobRecord& job, const std::string& key) const {
  if (key.empty()) return;
  // Find checks all that it reads, so a lost entry is only a miss.
  objects_.Put(CacheEntryKey(job, key), job.job().id(), ObjectStore::kAlways)
      .IgnoreError();
}

absl::Status ResultCache::Prune(const std::vector<JobRecord>& jobs,
                                absl::Time cutoff) const {
  std::set<std::string> live;
  for (const JobRecord& job : jobs) {
    live.insert(CacheEntryKey(job, job.cache_key()));
  }
  ASSIGN_OR_RETURN(const auto entries, objects_.ListAll("cache/"));
  for (const ObjectStore::Entry& entry : entries) {
    if (entry.modified < cutoff && !live.contains(entry.key) &&
        !PartsOfKey(entry.key, {IsAnyName, IsTenantName, IsSha256}).empty()) {
      RETURN_IF_ERROR(objects_.Delete(entry.key, ObjectStore::kAlways));
    }
  }
  return absl::OkStatus();
}

absl::Status KeepResult(const BlobStore& store, const JobRecord& job,
                        KeepGoing keep_going) {
  ASSIGN_OR_RETURN(const std::vector<BlobKey> blobs, ResultBlobs(job));
  for (const BlobKey& blob : blobs) {
    RETURN_IF_ERROR(KeepAndVerify(store, blob, keep_going));
  }
  return absl::OkStatus();
}

}  // namespace quantd
