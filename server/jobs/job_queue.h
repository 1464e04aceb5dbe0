#ifndef QUANTD_SERVER_JOBS_JOB_QUEUE_H_
#define QUANTD_SERVER_JOBS_JOB_QUEUE_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "quantd/v1/service.pb.h"
#include "server/tenant.h"

namespace quantd {

struct JobKey {
  Tenant tenant;
  std::string id;

  auto operator<=>(const JobKey&) const = default;
};

// A job at one moment. Its result holds digests, never data.
struct JobSnapshot {
  v1::Job job;
  // Grows with each change.
  uint64_t revision = 0;
  // As in the request.
  std::optional<uint64_t> max_inline_bytes;
};

// A job for a worker to run.
struct Assignment {
  JobKey key;
  v1::QuantizeModelRequest request;
};

// All that the RPCs and the workers know of each other. A key that names no
// job is NotFound. Implementations are thread-safe.
class JobQueue {
 public:
  virtual ~JobQueue() = default;

  // For the RPCs.

  // The request's blobs are digests. A request_id seen before gives its job,
  // or AlreadyExists if the contents differ. ResourceExhausted when full.
  virtual absl::StatusOr<JobSnapshot> Submit(
      const Tenant& tenant, v1::QuantizeModelRequest request) = 0;

  virtual absl::StatusOr<JobSnapshot> Get(const JobKey& key) = 0;

  // Like Get, but first waits up to `timeout` for a later revision.
  virtual absl::StatusOr<JobSnapshot> AwaitChange(const JobKey& key,
                                                  uint64_t revision,
                                                  absl::Duration timeout) = 0;

  // `reason` becomes the job's error. A job that has ended stays as it is.
  virtual absl::StatusOr<JobSnapshot> Cancel(const JobKey& key,
                                             const absl::Status& reason) = 0;

  // For the workers.

  // Waits for a job and marks it as running. Empty once the queue is closed.
  virtual std::optional<Assignment> Take() = 0;

  // Called often while a job runs. False means that the work must stop.
  virtual bool Heartbeat(const JobKey& key, const v1::Progress& progress) = 0;

  // Does nothing to a job that was cancelled meanwhile.
  virtual void Finish(const JobKey& key,
                      absl::StatusOr<v1::QuantizeModelResponse> result) = 0;

  // For shutdown: refuses new jobs, ends all waits and stops all work.
  virtual void Close() = 0;
};

}  // namespace quantd

#endif  // QUANTD_SERVER_JOBS_JOB_QUEUE_H_
