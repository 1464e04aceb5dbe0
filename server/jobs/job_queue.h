#ifndef QUANTD_SERVER_JOBS_JOB_QUEUE_H_
#define QUANTD_SERVER_JOBS_JOB_QUEUE_H_

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "server/errors.h"
#include "server/jobs/job_record.h"
#include "server/tenant.h"

namespace quantd {

// A worker's claim on a job. When it is destroyed, or its process dies, a job
// that has not ended goes back to the queue. Not thread-safe.
class Lease {
 public:
  virtual ~Lease() = default;

  // The job as it was when it was taken.
  virtual const JobRecord& record() const = 0;

  // Called often. `held` is the record as this worker last changed it. False
  // means that the work must stop.
  virtual bool Heartbeat(const JobRecord& held,
                         const v1::Progress& progress) = 0;
};

struct JobFilter {
  JobPosition before = {std::numeric_limits<int64_t>::max()};
  v1::JobState state = v1::JOB_STATE_UNSPECIFIED;  // Any.
  size_t limit = 0;
};

struct Backlog {
  size_t queued = 0;
  size_t unfinished = 0;  // Queued or running.
};

// Keeps the jobs' records, and hands the unfinished ones to workers. Lifecycle
// has the rules by which a record changes. A change is stored when its call
// returns, and a key that names no job is NotFound. A record that cannot be
// read is given as its stand-in. Thread-safe.
class JobQueue {
 public:
  // Returns whether it changed the record. It may be called more than once.
  using Change = absl::FunctionRef<bool(JobRecord&)>;

  virtual ~JobQueue() = default;

  // Gives the job that has the record's key: this one, or an earlier one. A new
  // job that has not ended needs room.
  virtual absl::StatusOr<JobRecord> Add(const JobRecord& record) = 0;

  // QueueFull unless another of the tenant's jobs may wait.
  virtual absl::Status CheckRoom(const Tenant& tenant) = 0;

  virtual absl::StatusOr<JobRecord> Get(const JobKey& key) = 0;

  // Like Get, but may first wait about `timeout` for another revision.
  virtual absl::StatusOr<JobRecord> AwaitChange(const JobRecord& seen,
                                                absl::Duration timeout) = 0;

  // Atomic. Gives the record as it then is.
  virtual absl::StatusOr<JobRecord> Update(const JobKey& key,
                                           Change change) = 0;

  // Forgets a job that has ended. NotFound if it is gone already.
  virtual absl::Status Remove(const JobRecord& ended) = 0;

  // The newest first, without hidden ones.
  virtual absl::StatusOr<std::vector<JobRecord>> List(
      const Tenant& tenant, const JobFilter& filter) = 0;

  // Of all tenants, in any order.
  virtual absl::StatusOr<std::vector<JobRecord>> All() = 0;

  // Never waits for a write.
  virtual absl::StatusOr<Backlog> Count() = 0;

  // Waits for a job. Null after StopTaking.
  virtual std::unique_ptr<Lease> Take() = 0;
  virtual void StopTaking() = 0;

  // Runs the garbage collection, unless another server does so just now.
  virtual void RunAlone(absl::FunctionRef<void()> collect) = 0;
};

inline absl::Status QueueFull(size_t max_queued_jobs) {
  return WithReason(kQueueFull, absl::ResourceExhaustedError(absl::StrCat(
                                    "the queue is full (--max-queued-jobs is ",
                                    max_queued_jobs, "); try again later")));
}

}  // namespace quantd

#endif  // QUANTD_SERVER_JOBS_JOB_QUEUE_H_
