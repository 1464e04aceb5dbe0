#ifndef QUANTD_SERVER_JOBS_RESULT_CACHE_H_
#define QUANTD_SERVER_JOBS_RESULT_CACHE_H_

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "server/jobs/job_queue.h"
#include "server/options.h"
#include "server/store/blob_store.h"

namespace quantd {

// Finds a tenant's completed job that did the same work, with the same program
// on the same type of CPU. The file cache/TENANT/KEY holds only that job's id,
// so a result is cached for as long as its job is kept. Thread-safe.
class ResultCache {
 public:
  ResultCache(const ServerOptions& options, JobQueue& queue, BlobStore& store)
      : enabled_(!options.no_cache),
        data_folder_(options.data_folder),
        queue_(queue),
        store_(store) {}

  // Empty if this job's result is not to be cached.
  std::string KeyFor(const JobRecord& job) const;

  // The earlier job, marked as `cached`, if its result is sound.
  std::optional<JobRecord> Find(const JobRecord& job,
                                BlobStore::KeepGoing keep_going) const;

  // Points the key, if there is one, at a job that has it or is about to.
  void Remember(const JobRecord& job, const std::string& key) const;

  // Removes the entries from before `cutoff` that none of `jobs` has.
  absl::Status Prune(const std::vector<JobRecord>& jobs,
                     absl::Time cutoff) const;

 private:
  std::filesystem::path PathOf(const std::string& tenant,
                               const std::string& key) const;

  const bool enabled_;
  const std::filesystem::path data_folder_;
  JobQueue& queue_;
  BlobStore& store_;
};

// Marks the blobs of a job's result as used, and verifies them.
absl::Status KeepResult(const BlobStore& store, const JobRecord& job,
                        BlobStore::KeepGoing keep_going);

}  // namespace quantd

#endif  // QUANTD_SERVER_JOBS_RESULT_CACHE_H_
