#include "server/worker/worker_pool.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/random_name.h"
#include "server/logging.h"
#include "server/store/await_store.h"
#include "server/store/scratch_folders.h"
#include "server/worker/attempt.h"

namespace quantd {
namespace {

constexpr absl::Duration kPauseAfterError = absl::Seconds(1);

}  // namespace

absl::StatusOr<std::unique_ptr<WorkerPool>> WorkerPool::Start(
    const ServerOptions& options, const Parts& parts) {
  const PoolOptions& limits = options.pool;
  auto pool = absl::WrapUnique(new WorkerPool(options, parts));
  for (int i = 0; i < limits.workers; ++i) {
    auto worker = std::make_unique<Worker>(
        WorkerOptions{options.data_folder, limits.threads_per_worker,
                      limits.worker_memory_limit, limits.job_timeout,
                      parts.confinement},
        parts.memory_guard, parts.metrics);
    RETURN_IF_ERROR(worker->EnsureLauncher());
    pool->threads_.emplace_back(
        [pool = pool.get(), worker = std::move(worker)] {
          pool->Tend(*worker);
        });
  }
  parts.metrics.workers.Set(limits.workers);
  parts.metrics.memory_budget_bytes.Set(limits.memory_budget);
  return pool;
}

WorkerPool::~WorkerPool() {
  StartNoMore();
  stop_.Notify();
}

void WorkerPool::StartNoMore() {
  draining_ = true;
  parts_.queue.StopTaking();
}

void WorkerPool::Tend(Worker& worker) {
  while (std::unique_ptr<Lease> lease = parts_.queue.Take()) {
    ++leases_;
    const absl::Status status = Serve(worker, *lease);
    if (!status.ok() && !absl::IsAborted(status) && !absl::IsNotFound(status)) {
      LogJob(absl::LogSeverity::kError, lease->record().tenant(),
             lease->record().job().id(),
             absl::StrCat("the job stays in the queue: ", status.message()));
      stop_.WaitForNotificationWithTimeout(kPauseAfterError);
    }
    lease.reset();
    --leases_;
  }
}

absl::Status WorkerPool::Serve(Worker& worker, Lease& lease) {
  const JobRecord& taken = lease.record();
  const uint64_t reserved =
      std::min(taken.job().estimated_memory_bytes(), options_.memory_budget);
  const Turns::Turn turn = memory_.Await(KeyOf(taken).tenant, reserved, [&] {
    return !draining_ && lease.Heartbeat(taken, taken.job().progress());
  });
  if (!turn || draining_) return absl::OkStatus();

  ASSIGN_OR_RETURN(const JobRecord job, parts_.lifecycle.Start(taken));
  parts_.metrics.busy_workers.Increment();
  parts_.metrics.memory_reserved_bytes.Increment(reserved);
  // An attempt that has lost the job may still be running on this node.
  const std::filesystem::path scratch = ScratchFolder(
      data_folder_, scratch_is_local_ ? RandomName() : job.incarnation());
  bool wanted = true;
  const absl::StatusOr<JobRecord> result =
      Run(worker, job, scratch, [&](const v1::Progress& progress) {
        wanted = wanted && !stop_.HasBeenNotified() &&
                 lease.Heartbeat(job, progress);
        return wanted;
      });
  parts_.metrics.busy_workers.Decrement();
  parts_.metrics.memory_reserved_bytes.Decrement(reserved);

  const auto conclude = [&] {
    if (!wanted) return parts_.lifecycle.PutBack(job);
    if (!result.ok()) return parts_.lifecycle.Fail(job, result.status());
    // First, so that a caller who has the result finds it in the cache.
    parts_.cache.Remember(job, result->cache_key());
    return parts_.lifecycle.Complete(job, *result);
  };
  absl::StatusOr<JobRecord> after;
  absl::Status status =
      AwaitStore([&] { return !stop_.HasBeenNotified(); },
                 [&] { return (after = conclude()).status(); });
  if (scratch_is_local_ || (after.ok() && HasEnded(*after))) {
    RemoveScratchFolder(scratch);
  }
  return status;
}

absl::StatusOr<JobRecord> WorkerPool::Run(Worker& worker, const JobRecord& job,
                                          const std::filesystem::path& scratch,
                                          Worker::Heartbeat heartbeat) {
  // An equal job may have ended meanwhile, or the API server has another CPU.
  if (std::optional<JobRecord> earlier = parts_.cache.Find(
          job, [&] { return heartbeat(job.job().progress()); })) {
    return *std::move(earlier);
  }
  RETURN_IF_ERROR(CheckMemoryEstimate(job.job().estimated_memory_bytes(),
                                      options_.worker_memory_limit));

  Attempt attempt = {job,          worker,           heartbeat,
                     parts_.store, parts_.lifecycle, parts_.metrics,
                     scratch,      scratch_is_local_};
  ASSIGN_OR_RETURN(JobRecord result, attempt.Run());
  result.set_cache_key(parts_.cache.KeyFor(job));
  return result;
}

}  // namespace quantd
