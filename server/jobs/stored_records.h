#ifndef QUANTD_SERVER_JOBS_STORED_RECORDS_H_
#define QUANTD_SERVER_JOBS_STORED_RECORDS_H_

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/jobs/job_index.h"
#include "server/jobs/job_queue.h"
#include "server/jobs/job_record.h"
#include "server/jobs/stand_ins.h"
#include "server/metrics.h"
#include "server/store/object_store.h"

namespace quantd {

// Job records in a store that many servers share:
//
//   jobs/TENANT/ID/record   changed by conditional writes
//   queued/TENANT/ID        a mark, there to be counted while the job is QUEUED
//   unfinished/TENANT/ID    the same, until the job ends
//
// The methods are as in JobQueue. Thread-safe.
class StoredRecords {
 public:
  StoredRecords(ObjectStore& objects, Metrics& metrics)
      : objects_(objects), index_(objects), stand_ins_(metrics) {}

  absl::StatusOr<JobRecord> Add(const JobRecord& record);
  absl::StatusOr<JobRecord> Get(const JobKey& key);
  absl::StatusOr<JobRecord> Update(const JobKey& key, JobQueue::Change change);
  absl::Status Remove(const JobRecord& record);
  absl::StatusOr<std::vector<JobRecord>> List(const Tenant& tenant,
                                              const JobFilter& filter);
  absl::StatusOr<std::vector<JobRecord>> All();

  absl::StatusOr<size_t> CountQueued(const Tenant& tenant) const;
  absl::StatusOr<Backlog> CountAll() const;

  // Brings the marks and the index in line with the records, after a crash or a
  // node of an older release. Gives All().
  absl::StatusOr<std::vector<JobRecord>> Mend();

 private:
  struct Versioned {
    JobRecord record;
    std::optional<std::string> version;  // None if it cannot be read.
  };

  absl::StatusOr<Versioned> Read(const JobKey& key);
  // The entry's job, if it has one that is to be listed.
  absl::StatusOr<std::optional<JobRecord>> Follow(const JobIndex::Entry& entry);
  void SetMarks(const JobKey& key, v1::JobState before, v1::JobState after);
  absl::Status MendMarks(const std::vector<JobRecord>& records);
  absl::Status MendIndex(const std::vector<JobRecord>& records);

  ObjectStore& objects_;
  const JobIndex index_;
  StandIns stand_ins_;
  absl::Mutex mutex_;
  // What All last gave, so that it need not read an unchanged record again.
  std::map<JobKey, Versioned> last_read_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace quantd

#endif  // QUANTD_SERVER_JOBS_STORED_RECORDS_H_
