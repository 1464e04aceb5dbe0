#include "server/jobs/result_cache.h"

#include <fstream>
#include <set>
#include <system_error>

#include "absl/status/status_macros.h"
#include "common/sha256.h"
#include "server/machine.h"
#include "server/store/files.h"

namespace quantd {

namespace fs = std::filesystem;

std::string ResultCache::KeyFor(const JobRecord& job) const {
  if (!enabled_ || job.hidden()) return "";
  return Sha256Hex(job.work().sha256() + EngineIdentity());
}

std::optional<JobRecord> ResultCache::Find(
    const JobRecord& job, BlobStore::KeepGoing keep_going) const {
  const std::string cache_key = KeyFor(job);
  if (cache_key.empty()) return std::nullopt;
  const auto find = [&]() -> absl::StatusOr<JobRecord> {
    ASSIGN_OR_RETURN(const std::string id,
                     ReadFile(PathOf(job.tenant(), cache_key)));
    ASSIGN_OR_RETURN(const JobKey key, JobKey::Parse(KeyOf(job).tenant, id));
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
  // Find checks all that it reads, so a lost or torn entry is only a miss.
  const fs::path path = PathOf(job.tenant(), key);
  CreateFolders(path.parent_path()).IgnoreError();
  std::ofstream(path, std::ios::app).close();
  std::fstream(path) << job.job().id();  // In place: never seen empty again.
  std::error_code ignored;
  fs::resize_file(path, job.job().id().size(), ignored);
}

absl::Status ResultCache::Prune(const std::vector<JobRecord>& jobs,
                                absl::Time cutoff) const {
  std::set<fs::path> live;
  for (const JobRecord& job : jobs) {
    live.insert(PathOf(job.tenant(), job.cache_key()));
  }
  ASSIGN_OR_RETURN(const std::vector<fs::path> entries,
                   ListNamed(data_folder_ / "cache", {IsTenantName, IsSha256}));
  for (const fs::path& entry : entries) {
    if (!live.contains(entry)) RemoveIfUnusedSince(entry, cutoff);
  }
  return absl::OkStatus();
}

fs::path ResultCache::PathOf(const std::string& tenant,
                             const std::string& key) const {
  return data_folder_ / "cache" / tenant / key;
}

absl::Status KeepResult(const BlobStore& store, const JobRecord& job,
                        BlobStore::KeepGoing keep_going) {
  ASSIGN_OR_RETURN(const std::vector<BlobKey> blobs, ResultBlobs(job));
  for (const BlobKey& blob : blobs) {
    store.Keep(blob);
    RETURN_IF_ERROR(store.Verify(blob, keep_going));
  }
  return absl::OkStatus();
}

}  // namespace quantd
