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
#include "server/worker/channel.h"
#include "server/worker/worker.pb.h"
#include "server/worker/worker_process.h"

namespace quantd {
namespace {

// One place in the pool, and the process that fills it for now.
class Slot {
 public:
  Slot(PoolOptions options, std::filesystem::path data_folder, JobQueue& queue,
       Metrics& metrics)
      : options_(std::move(options)),
        data_folder_(std::move(data_folder)),
        queue_(queue),
        metrics_(metrics) {}

  absl::Status EnsureProcess() {
    if (process_ != nullptr) return absl::OkStatus();
    ASSIGN_OR_RETURN(process_, WorkerProcess::Spawn(options_.executable));
    return absl::OkStatus();
  }

  void RunUntilClosed() {
    while (std::optional<Assignment> job = queue_.Take()) {
      metrics_.AddBusyWorkers(1);
      absl::StatusOr<v1::QuantizeModelResponse> result =
          Run(job->key, std::move(job->request));
      metrics_.AddBusyWorkers(-1);
      queue_.Finish(job->key, std::move(result));
      // If this fails, the next job tries again and reports why.
      EnsureProcess().IgnoreError();
    }
  }

 private:
  absl::StatusOr<v1::QuantizeModelResponse> Run(
      const JobKey& key, v1::QuantizeModelRequest request) {
    v1::Progress progress;
    const auto still_wanted = [&] { return queue_.Heartbeat(key, progress); };

    worker::Task task;
    task.set_data_folder(data_folder_.string());
    task.set_tenant(key.tenant.name());
    task.set_threads(options_.threads_per_worker);
    *task.mutable_request() = std::move(request);
    absl::Status accepted = HandOver(task, still_wanted);
    // A process that died while idle is not this job's fault.
    if (absl::IsInternal(accepted)) accepted = HandOver(task, still_wanted);
    RETURN_IF_ERROR(accepted);

    while (true) {
      worker::Event event;
      RETURN_IF_ERROR(
          DropProcessOnError(process_->channel().Receive(event, still_wanted)));
      if (event.has_result()) return std::move(*event.mutable_result());
      if (event.has_error()) {
        return absl::Status(static_cast<absl::StatusCode>(event.error().code()),
                            event.error().message());
      }
      progress = event.progress();
    }
  }

  absl::Status HandOver(const worker::Task& task,
                        Channel::KeepWaiting still_wanted) {
    RETURN_IF_ERROR(EnsureProcess());
    RETURN_IF_ERROR(
        DropProcessOnError(process_->channel().Send(task, still_wanted)));
    worker::Event accepted;
    return DropProcessOnError(
        process_->channel().Receive(accepted, still_wanted));
  }

  // Turns the status of a call on the channel into one for the job.
  absl::Status DropProcessOnError(const absl::Status& status) {
    if (status.ok()) return status;
    const std::string end = std::exchange(process_, nullptr)->Reap();
    if (absl::IsCancelled(status)) return status;
    metrics_.WorkerCrashed();
    const std::string message = absl::StrCat(
        "the worker process ",
        absl::IsUnavailable(status) ? end : "sent a malformed message");
    LOG(WARNING) << message;
    return absl::InternalError(message);
  }

  const PoolOptions options_;
  const std::filesystem::path data_folder_;
  JobQueue& queue_;
  Metrics& metrics_;
  std::unique_ptr<WorkerProcess> process_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<WorkerPool>> WorkerPool::Start(
    const PoolOptions& options, const std::filesystem::path& data_folder,
    JobQueue& queue, Metrics& metrics) {
  auto pool = absl::WrapUnique(new WorkerPool(queue));
  for (int i = 0; i < options.workers; ++i) {
    auto slot = std::make_unique<Slot>(options, data_folder, queue, metrics);
    RETURN_IF_ERROR(slot->EnsureProcess());
    pool->threads_.emplace_back(
        [slot = std::move(slot)] { slot->RunUntilClosed(); });
  }
  metrics.SetWorkers(options.workers);
  return pool;
}

}  // namespace quantd
