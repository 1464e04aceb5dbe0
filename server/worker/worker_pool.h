#ifndef QUANTD_SERVER_WORKER_WORKER_POOL_H_
#define QUANTD_SERVER_WORKER_WORKER_POOL_H_

#include <filesystem>
#include <memory>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "server/jobs/job_queue.h"
#include "server/metrics.h"

namespace quantd {

struct PoolOptions {
  // Still this very binary after an upgrade has replaced its file.
  std::filesystem::path executable = "/proc/self/exe";
  int workers = 1;
  int threads_per_worker = 1;
};

// Runs the queue's jobs in long-lived worker processes, each tended by one
// thread. A process that crashes, or whose job is cancelled, is replaced.
class WorkerPool {
 public:
  static absl::StatusOr<std::unique_ptr<WorkerPool>> Start(
      const PoolOptions& options, const std::filesystem::path& data_folder,
      JobQueue& queue, Metrics& metrics);

  // Closes the queue and kills the workers.
  ~WorkerPool() { queue_.Close(); }

 private:
  explicit WorkerPool(JobQueue& queue) : queue_(queue) {}

  JobQueue& queue_;
  std::vector<std::jthread> threads_;
};

}  // namespace quantd

#endif  // QUANTD_SERVER_WORKER_WORKER_POOL_H_
