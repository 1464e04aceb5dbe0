#include "server/worker/worker_pool.h"

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/log/log.h"
#include "absl/memory/memory.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "quantd/v1/service.pb.h"
#include "server/jobs/job_queue.h"
#include "server/metrics.h"
#include "server/worker/worker.h"

namespace quantd {
namespace {

absl::StatusOr<v1::QuantizeModelResponse> Run(Worker& worker, JobQueue& queue,
                                              Assignment& job) {
  server::Work work;
  *work.mutable_quantize() = std::move(job.request);
  ASSIGN_OR_RETURN(
      server::Outcome outcome,
      worker.Run(job.key.tenant, work, [&](const v1::Progress& progress) {
        return queue.Heartbeat(job.key, progress);
      }));
  return std::move(*outcome.mutable_quantize());
}

void RunUntilClosed(Worker& worker, JobQueue& queue, Metrics& metrics) {
  while (std::optional<Assignment> job = queue.Take()) {
    metrics.AddBusyWorkers(1);
    absl::StatusOr<v1::QuantizeModelResponse> result = Run(worker, queue, *job);
    metrics.AddBusyWorkers(-1);
    queue.Finish(job->key, std::move(result));
    // If this fails, the next job tries again and reports why.
    worker.EnsureProcess().IgnoreError();
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<WorkerPool>> WorkerPool::Start(
    const PoolOptions& options, const std::filesystem::path& data_folder,
    JobQueue& queue, Metrics& metrics) {
  auto pool = absl::WrapUnique(new WorkerPool(queue));
  for (int i = 0; i < options.workers; ++i) {
    auto worker =
        std::make_unique<Worker>(WorkerOptions{options.executable, data_folder,
                                               options.threads_per_worker},
                                 metrics);
    RETURN_IF_ERROR(worker->EnsureProcess());
    pool->threads_.emplace_back([worker = std::move(worker), &queue, &metrics] {
      RunUntilClosed(*worker, queue, metrics);
    });
  }
  metrics.SetWorkers(options.workers);
  return pool;
}

}  // namespace quantd
