#ifndef QUANTD_SERVER_JOBS_RESULT_CACHE_H_
#define QUANTD_SERVER_JOBS_RESULT_CACHE_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "server/jobs/job_queue.h"
#include "server/options.h"
#include "server/store/blob_store.h"
#include "server/store/object_store.h"

namespace quantd {

// Finds a tenant's completed job that did the same work, with the same program
// on the same type of CPU. The object cache/TENANT/KEY holds only that job's
// id, so a result is cached for as long as its job is kept. Thread-safe.
class ResultCache {
 public:
  ResultCache(const ServerOptions& options, JobQueue& queue,
              ObjectStore& objects, BlobStore& store)
      : enabled_(!options.no_cache),
        queue_(queue),
        objects_(objects),
        store_(store) {}

  // Empty if this job's result is not to be cached.
  std::string KeyFor(const JobRecord& job) const;

  // The earlier job, marked as `cached`, if its result is sound.
  std::optional<JobRecord> Find(const JobRecord& job,
                                KeepGoing keep_going) const;

  // Points the key, if there is one, at a job that has it or is about to.
  void Remember(const JobRecord& job, const std::string& key) const;

  // Removes the entries from before `cutoff` that none of `jobs` has.
  absl::Status Prune(const std::vector<JobRecord>& jobs,
                     absl::Time cutoff) const;

 private:
  const bool enabled_;
  JobQueue& queue_;
  ObjectStore& objects_;
  BlobStore& store_;
};

// Where the entry for a job with this cache key is.
std::string CacheEntryKey(const JobRecord& job, const std::string& key);

// Marks the blobs of a job's result as used, and verifies them.
absl::Status KeepResult(const BlobStore& store, const JobRecord& job,
                        KeepGoing keep_going);

}  // namespace quantd

#endif  // QUANTD_SERVER_JOBS_RESULT_CACHE_H_
