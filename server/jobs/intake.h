#ifndef QUANTD_SERVER_JOBS_INTAKE_H_
#define QUANTD_SERVER_JOBS_INTAKE_H_

#include <atomic>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/jobs/job_queue.h"
#include "server/jobs/lifecycle.h"
#include "server/jobs/result_cache.h"
#include "server/metrics.h"
#include "server/options.h"
#include "server/store/blob_store.h"
#include "server/work.pb.h"
#include "server/worker/light_worker.h"

namespace quantd {

// The way in for all work: stores what a request carries, and answers, refuses
// or queues it. Thread-safe.
class Intake {
 public:
  // False once the caller has left.
  using StillWanted = absl::FunctionRef<bool()>;

  Intake(const ServerOptions& options, JobQueue& queue, Lifecycle& lifecycle,
         const ResultCache& cache, BlobStore& store, LightWorker& light_worker,
         Metrics& metrics)
      : options_(options),
        queue_(queue),
        lifecycle_(lifecycle),
        cache_(cache),
        store_(store),
        light_worker_(light_worker),
        metrics_(metrics) {}

  // Gives the job: an earlier one for a request_id in use, a completed one from
  // the cache, or a queued one. An earlier job that lost its data is replaced.
  absl::StatusOr<JobRecord> Submit(const Tenant& tenant, server::Work work,
                                   StillWanted still_wanted);

  // For work too short to queue.
  absl::StatusOr<server::Outcome> RunNow(const Tenant& tenant,
                                         server::Work work,
                                         StillWanted still_wanted);

  // From now on both are Unavailable.
  void Close() { closed_ = true; }

 private:
  absl::Status StoreBlobs(const Tenant& tenant, server::Work& work);
  // The job that has the record's key. NotFound if there is none to give.
  absl::StatusOr<JobRecord> FindEarlier(const JobRecord& record,
                                        StillWanted still_wanted);
  absl::StatusOr<JobRecord> AddNew(JobRecord record, server::Work& work,
                                   StillWanted still_wanted);
  // Checks the work in the light worker, and gives the memory that it needs.
  absl::StatusOr<uint64_t> Admit(const Tenant& tenant, const server::Work& work,
                                 StillWanted still_wanted);

  const ServerOptions& options_;
  JobQueue& queue_;
  Lifecycle& lifecycle_;
  const ResultCache& cache_;
  BlobStore& store_;
  LightWorker& light_worker_;
  Metrics& metrics_;
  std::atomic<bool> closed_ = false;
};

}  // namespace quantd

#endif  // QUANTD_SERVER_JOBS_INTAKE_H_
