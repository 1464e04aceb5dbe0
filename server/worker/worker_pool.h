#ifndef QUANTD_SERVER_WORKER_WORKER_POOL_H_
#define QUANTD_SERVER_WORKER_WORKER_POOL_H_

#include <atomic>
#include <memory>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/notification.h"
#include "server/jobs/job_queue.h"
#include "server/jobs/lifecycle.h"
#include "server/jobs/result_cache.h"
#include "server/metrics.h"
#include "server/options.h"
#include "server/store/blob_store.h"
#include "server/worker/turns.h"
#include "server/worker/worker.h"

namespace quantd {

// Runs the queue's jobs on workers, each tended by one thread. A job starts
// once its memory estimate fits in the budget.
class WorkerPool {
 public:
  struct Parts {
    JobQueue& queue;
    Lifecycle& lifecycle;
    const ResultCache& cache;
    BlobStore& store;
    MemoryGuard& memory_guard;
    Metrics& metrics;
    Confinement confinement;
  };

  static absl::StatusOr<std::unique_ptr<WorkerPool>> Start(
      const ServerOptions& options, const Parts& parts);

  // Kills the workers, and puts their jobs back in the queue.
  ~WorkerPool();

  void StartNoMore();
  bool IsIdle() const { return leases_ == 0; }

 private:
  WorkerPool(const ServerOptions& options, const Parts& parts)
      : options_(options.pool),
        data_folder_(options.data_folder),
        scratch_is_local_(!options.store.empty()),
        parts_(parts),
        memory_(options_.memory_budget) {}

  void Tend(Worker& worker);
  // An error means that the job's record could not be changed.
  absl::Status Serve(Worker& worker, Lease& lease);
  // Gives the result, as for SetResult.
  absl::StatusOr<JobRecord> Run(Worker& worker, const JobRecord& job,
                                const std::filesystem::path& scratch,
                                Worker::Heartbeat heartbeat);

  const PoolOptions options_;
  const std::filesystem::path data_folder_;
  const bool scratch_is_local_;
  const Parts parts_;
  Turns memory_;
  std::atomic<int> leases_ = 0;
  std::atomic<bool> draining_ = false;
  absl::Notification stop_;
  std::vector<std::jthread> threads_;
};

}  // namespace quantd

#endif  // QUANTD_SERVER_WORKER_WORKER_POOL_H_
