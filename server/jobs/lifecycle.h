#ifndef QUANTD_SERVER_JOBS_LIFECYCLE_H_
#define QUANTD_SERVER_JOBS_LIFECYCLE_H_

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "server/jobs/job_queue.h"
#include "server/jobs/job_record.h"
#include "server/metrics.h"

namespace quantd {

// The moves of a job, each with its line in the log and its metrics:
//
//   QUEUED <--> RUNNING --> COMPLETED or FAILED
//     |            |
//     +------------+------> CANCELLED
//
// A worker names the record that it `held`, and its move does nothing if the
// job has since ended or started elsewhere. So a job ends once, even if it runs
// twice. Each move gives the record as it then is. Thread-safe.
class Lifecycle {
 public:
  Lifecycle(JobQueue& queue, Metrics& metrics)
      : queue_(queue), metrics_(metrics) {}

  // Adds a job that is QUEUED, or COMPLETED from the cache. See JobQueue::Add.
  absl::StatusOr<JobRecord> Accept(const JobRecord& record);

  // `reason` becomes the job's error. A job that has ended stays as it is.
  absl::StatusOr<JobRecord> Cancel(const JobKey& key,
                                   const absl::Status& reason);

  // To RUNNING. Aborted if the job is not to run after all.
  absl::StatusOr<JobRecord> Start(const JobRecord& held);

  // No move: the job stays RUNNING.
  absl::Status AddCheckpoint(const JobRecord& held, const std::string& name,
                             const BlobKey& file);

  // `result` is as for SetResult.
  absl::StatusOr<JobRecord> Complete(const JobRecord& held,
                                     const JobRecord& result);

  // To FAILED, or to QUEUED after a crash that was not the last allowed.
  absl::StatusOr<JobRecord> Fail(const JobRecord& held,
                                 const absl::Status& error);

  // To QUEUED, through no fault of the job.
  absl::StatusOr<JobRecord> PutBack(const JobRecord& held);

 private:
  absl::StatusOr<JobRecord> MoveHeld(const JobRecord& held,
                                     absl::FunctionRef<void(JobRecord&)> move);
  absl::StatusOr<JobRecord> Move(const JobKey& key, JobQueue::Change change);
  void Announce(const JobRecord& record);

  JobQueue& queue_;
  Metrics& metrics_;
};

// Makes a record COMPLETED, with the outcome, outputs, cache key, verdict and
// `cached` of `result`.
void SetResult(JobRecord& record, const JobRecord& result);

// For a job that no worker holds. If it is RUNNING, its server died: this
// counts that, and makes it QUEUED.
void NoteIfLost(JobRecord& record);

}  // namespace quantd

#endif  // QUANTD_SERVER_JOBS_LIFECYCLE_H_
