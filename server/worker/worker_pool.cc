#include "server/worker/worker_pool.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/report_words.h"
#include "server/errors.h"
#include "server/logging.h"
#include "server/store/blob_fields.h"
#include "server/store/input_check.h"
#include "server/store/message_blobs.h"
#include "server/store/scratch_folders.h"

namespace quantd {
namespace {

constexpr absl::Duration kPauseAfterError = absl::Seconds(1);
constexpr absl::Duration kProgressInterval = absl::Milliseconds(100);
constexpr absl::Duration kLogInterval = absl::Seconds(30);

// What the queue and the log hear of a running job's progress. Short steps come
// by the hundred, and each change of a record wakes all who watch it.
class PacedProgress {
 public:
  explicit PacedProgress(const JobRecord& job) : job_(job) {}

  // It is offered again at each poll, so the last of a burst is not lost.
  void Offer(const v1::Progress& progress) {
    const absl::Time now = absl::Now();
    if (progress.stage() == latest_.stage() && now < next_change_) return;
    latest_ = progress;
    next_change_ = now + kProgressInterval;
    if (now < next_log_ || progress.stage() == v1::STAGE_UNSPECIFIED) return;
    next_log_ = now + kLogInterval;
    LogJob(absl::LogSeverity::kInfo, job_.tenant(), job_.job().id(),
           absl::StrCat("job in ", StageName(progress.stage()),
                        StepWords(": ", progress, /*with_percent=*/true)));
  }

  const v1::Progress& latest() const { return latest_; }

 private:
  const JobRecord& job_;
  v1::Progress latest_;
  absl::Time next_change_;
  absl::Time next_log_ = absl::Now() + kLogInterval;
};

// Stores the outcome, and gives the fields that SetResult takes.
absl::StatusOr<JobRecord> StoreOutcome(BlobStore& store, const Tenant& tenant,
                                       server::Outcome& outcome) {
  JobRecord result;
  std::vector<BlobGroup> groups;
  if (outcome.has_split()) groups = BlobGroups(*outcome.mutable_split());
  if (outcome.has_quantize()) groups = BlobGroups(*outcome.mutable_quantize());
  for (const BlobGroup& group : groups) {
    for (const v1::Blob* blob : group) {
      ASSIGN_OR_RETURN(const BlobKey key,
                       BlobKey::Parse(tenant, blob->digest()));
      if (!store.Keep(key)) {
        return absl::InternalError(
            "the result was collected before it was whole; raise --gc-grace");
      }
      *result.add_outputs() = blob->digest();
    }
  }
  ASSIGN_OR_RETURN(const BlobKey key, PutMessage(store, tenant, outcome));
  *result.mutable_outcome() = key.ToDigest();
  v1::Verdict& verdict = *result.mutable_job()->mutable_verdict();
  verdict = outcome.quantize().report().verdict();
  verdict.clear_advice();
  return result;
}

}  // namespace

absl::StatusOr<std::unique_ptr<WorkerPool>> WorkerPool::Start(
    const ServerOptions& options, const Parts& parts) {
  const PoolOptions& limits = options.pool;
  auto pool = absl::WrapUnique(new WorkerPool(options, parts));
  for (int i = 0; i < limits.workers; ++i) {
    auto worker = std::make_unique<Worker>(
        WorkerOptions{options.data_folder, limits.threads_per_worker,
                      limits.worker_memory_limit, limits.job_timeout,
                      options.is_private},
        parts.memory_guard, parts.metrics);
    RETURN_IF_ERROR(worker->EnsureProcess());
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
    const absl::Status status = Attempt(worker, *lease);
    if (!status.ok() && !absl::IsAborted(status) && !absl::IsNotFound(status)) {
      LogJob(absl::LogSeverity::kError, lease->record().tenant(),
             lease->record().job().id(),
             absl::StrCat("the job stays in the queue: ", status.message()));
      stop_.WaitForNotificationWithTimeout(kPauseAfterError);
    }
    lease.reset();
    --leases_;
    // If this fails, the next job tries again and reports why.
    if (!draining_) worker.EnsureProcess().IgnoreError();
  }
}

absl::Status WorkerPool::Attempt(Worker& worker, Lease& lease) {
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
  bool wanted = true;
  const absl::StatusOr<JobRecord> result =
      Run(worker, job, [&](const v1::Progress& progress) {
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
  const absl::StatusOr<JobRecord> after = conclude();
  if (after.ok() && HasEnded(*after)) {
    RemoveScratchFolder(ScratchFolder(data_folder_, job.incarnation()));
  }
  return after.status();
}

absl::StatusOr<JobRecord> WorkerPool::Run(Worker& worker, const JobRecord& job,
                                          Worker::Heartbeat heartbeat) {
  // An equal job may have ended meanwhile, or the API server has another CPU.
  if (std::optional<JobRecord> earlier = parts_.cache.Find(
          job, [&] { return heartbeat(job.job().progress()); })) {
    return *std::move(earlier);
  }
  RETURN_IF_ERROR(CheckMemoryEstimate(job.job().estimated_memory_bytes(),
                                      options_.worker_memory_limit));

  ASSIGN_OR_RETURN(server::Outcome outcome,
                   RunVerified(worker, job, heartbeat));
  parts_.metrics.StagesRan(outcome.quantize().report());
  ASSIGN_OR_RETURN(JobRecord result,
                   StoreOutcome(parts_.store, KeyOf(job).tenant, outcome));
  result.set_cache_key(parts_.cache.KeyFor(job));
  return result;
}

absl::StatusOr<server::Outcome> WorkerPool::RunVerified(
    Worker& worker, const JobRecord& job, Worker::Heartbeat heartbeat) {
  const Tenant tenant = KeyOf(job).tenant;
  server::Work work;
  const absl::Status read = ReadMessage(parts_.store, tenant, job.work(), work);
  if (IsLost(read)) {
    return DataDamaged(absl::StrCat("the job's request is lost: ",
                                    read.message(), "; submit the job again"));
  }
  RETURN_IF_ERROR(read);
  PacedProgress paced(job);
  const auto keep_going = [&] { return heartbeat(paced.latest()); };
  RETURN_IF_ERROR(VerifyInputs(parts_.store, tenant, work, keep_going));
  absl::StatusOr<server::Outcome> outcome = worker.Run(
      tenant, work, Worker::Mode::kPerform,
      [&](const v1::Progress& progress) {
        paced.Offer(progress);
        return keep_going();
      },
      ScratchFolder(data_folder_, job.incarnation()));
  // The worker reads its files again and again, for as long as it runs.
  RETURN_IF_ERROR(VerifyInputs(parts_.store, tenant, work, keep_going));
  return outcome;
}

}  // namespace quantd
