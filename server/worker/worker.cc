#include "server/worker/worker.h"

#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "server/errors.h"

namespace quantd {
namespace {

constexpr absl::Duration kHandOverLimit = absl::Seconds(10);

absl::Status OverMemoryLimit(std::string_view verb, uint64_t bytes,
                             uint64_t limit) {
  return WithReason(kMemoryLimit,
                    absl::ResourceExhaustedError(absl::StrCat(
                        "the job ", verb, " ", bytes >> 20,
                        " MiB of memory, and a worker may use ", limit >> 20,
                        " MiB (--worker-memory-limit)")));
}

}  // namespace

absl::Status CheckMemoryEstimate(uint64_t estimate, uint64_t limit) {
  return estimate <= limit
             ? absl::OkStatus()
             : OverMemoryLimit("would need about", estimate, limit);
}

absl::Status Worker::EnsureProcess() {
  if (process_ != nullptr) return absl::OkStatus();
  ASSIGN_OR_RETURN(process_, WorkerProcess::Spawn());
  return absl::OkStatus();
}

absl::StatusOr<server::Outcome> Worker::Run(
    const Tenant& tenant, const server::Work& work, Mode mode,
    Heartbeat heartbeat, const std::filesystem::path& scratch_folder) {
  worker::Task task;
  task.set_scratch_folder(scratch_folder.string());
  task.set_time_limit_seconds(absl::ToDoubleSeconds(options_.time_limit));
  task.set_data_folder(options_.data_folder.string());
  task.set_folder_is_temporary(options_.folder_is_temporary);
  task.set_tenant(tenant.name());
  task.set_threads(options_.threads);
  task.set_check_only(mode == Mode::kCheck);
  *task.mutable_work() = work;

  const absl::Time start = absl::Now();
  v1::Progress progress;
  absl::Status within_limits;
  absl::StatusOr<server::Outcome> outcome = Exchange(task, progress, [&] {
    within_limits = CheckLimits(start);
    return within_limits.ok() && heartbeat(progress);
  });
  memory_.Forget(this);
  RETURN_IF_ERROR(within_limits);
  return outcome;
}

absl::StatusOr<server::Outcome> Worker::Exchange(
    const worker::Task& task, v1::Progress& progress,
    Channel::KeepWaiting still_wanted) {
  const absl::Time deadline = absl::Now() + kHandOverLimit;
  bool is_frozen = false;
  absl::Status accepted = HandOver(task, [&] {
    is_frozen = absl::Now() > deadline;
    return !is_frozen && still_wanted();
  });
  // A process that died or froze while idle is not this work's fault.
  if (is_frozen || absl::IsInternal(accepted)) {
    accepted = HandOver(task, still_wanted);
  }
  RETURN_IF_ERROR(accepted);

  while (true) {
    worker::Event event;
    RETURN_IF_ERROR(
        DropProcessOnError(process_->channel().Receive(event, still_wanted)));
    if (event.has_outcome()) return std::move(*event.mutable_outcome());
    if (event.has_error()) return ToStatus(event.error());
    if (event.has_damaged_blob()) metrics_.BlobDamaged(event.damaged_blob());
    if (event.has_progress()) progress = event.progress();
  }
}

absl::Status Worker::HandOver(const worker::Task& task,
                              Channel::KeepWaiting still_wanted) {
  RETURN_IF_ERROR(EnsureProcess());
  RETURN_IF_ERROR(
      DropProcessOnError(process_->channel().Send(task, still_wanted)));
  worker::Event accepted;
  return DropProcessOnError(
      process_->channel().Receive(accepted, still_wanted));
}

absl::Status Worker::CheckLimits(absl::Time start) const {
  const uint64_t used = process_->MemoryBytes();
  if (used > options_.memory_limit) {
    return OverMemoryLimit("reached", used, options_.memory_limit);
  }
  if (!memory_.Allows(this, used)) {
    metrics_.worker_crashes.Increment();
    return WithReason(
        kWorkerCrashed,
        absl::InternalError(absl::StrCat(
            "the worker process was stopped at ", used >> 20,
            " MiB of memory, since the server and its workers together passed ",
            memory_.ceiling() >> 20, " MiB")));
  }
  if (absl::Now() - start <= options_.time_limit) return absl::OkStatus();
  return WithReason(kTimeLimit,
                    absl::DeadlineExceededError(absl::StrCat(
                        "the work passed the server's time limit of ",
                        absl::FormatDuration(options_.time_limit))));
}

absl::Status Worker::DropProcessOnError(const absl::Status& status) {
  if (status.ok()) return status;
  const std::string end = std::exchange(process_, nullptr)->Reap();
  if (absl::IsCancelled(status)) return status;
  metrics_.worker_crashes.Increment();
  return WithReason(
      kWorkerCrashed,
      absl::InternalError(absl::StrCat(
          "the worker process ",
          absl::IsUnavailable(status) ? end : "sent a malformed message")));
}

}  // namespace quantd
