#ifndef QUANTD_SERVER_JOBS_MEMORY_JOB_QUEUE_H_
#define QUANTD_SERVER_JOBS_MEMORY_JOB_QUEUE_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "quantd/v1/service.pb.h"
#include "server/jobs/job_queue.h"
#include "server/metrics.h"
#include "server/tenant.h"

namespace quantd {

struct QueueLimits {
  // Jobs that wait for a worker. Running ones do not count.
  size_t max_queued_jobs = 128;
  // Past either of these, the jobs that ended first are forgotten.
  size_t max_ended_jobs = 1000;
  size_t max_ended_bytes = 256 << 20;
};

// A first-in, first-out queue whose jobs last as long as the process.
class MemoryJobQueue final : public JobQueue {
 public:
  MemoryJobQueue(const QueueLimits& limits, Metrics& metrics)
      : limits_(limits), metrics_(metrics) {}

  absl::StatusOr<JobSnapshot> Submit(const Tenant& tenant,
                                     v1::QuantizeModelRequest request) override;
  absl::StatusOr<JobSnapshot> Get(const JobKey& key) override;
  absl::StatusOr<JobSnapshot> AwaitChange(const JobKey& key, uint64_t revision,
                                          absl::Duration timeout) override;
  absl::StatusOr<JobSnapshot> Cancel(const JobKey& key,
                                     const absl::Status& reason) override;
  std::optional<Assignment> Take() override;
  bool Heartbeat(const JobKey& key, const v1::Progress& progress) override;
  void Finish(const JobKey& key,
              absl::StatusOr<v1::QuantizeModelResponse> result) override;
  void Close() override;

 private:
  struct Entry {
    JobKey key;
    JobSnapshot now;
    std::string fingerprint;  // Of the request, if it has a request_id.
    size_t ended_bytes = 0;
  };
  // Shared, so that a waiter keeps its job even if the queue forgets it.
  using EntryPtr = std::shared_ptr<Entry>;

  absl::StatusOr<EntryPtr> Find(const JobKey& key) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Move(Entry& entry, v1::JobState state)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Does nothing if the job has already ended.
  void End(const EntryPtr& entry, v1::JobState state,
           absl::StatusOr<v1::QuantizeModelResponse> result)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ForgetOldJobs() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const QueueLimits limits_;
  Metrics& metrics_;

  absl::Mutex mutex_;
  std::map<JobKey, EntryPtr> jobs_ ABSL_GUARDED_BY(mutex_);
  std::map<std::pair<Tenant, std::string>, EntryPtr> by_request_id_
      ABSL_GUARDED_BY(mutex_);
  // The only place where a request is kept.
  std::deque<Assignment> waiting_ ABSL_GUARDED_BY(mutex_);
  std::deque<EntryPtr> ended_ ABSL_GUARDED_BY(mutex_);
  size_t ended_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace quantd

#endif  // QUANTD_SERVER_JOBS_MEMORY_JOB_QUEUE_H_
