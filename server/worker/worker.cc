#include "server/worker/worker.h"

#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "server/errors.h"

namespace quantd {
namespace {

constexpr absl::Duration kLaunchLimit = absl::Seconds(10);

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

absl::Status Worker::EnsureLauncher() {
  if (launcher_ != nullptr) return absl::OkStatus();
  ASSIGN_OR_RETURN(launcher_, WorkerProcess::Spawn());
  return absl::OkStatus();
}

absl::StatusOr<server::Outcome> Worker::Run(const Tenant& tenant,
                                            const server::Work& work, Mode mode,
                                            Heartbeat heartbeat,
                                            const JobFiles& files) {
  worker::Task task;
  task.set_scratch_folder(files.scratch_folder.string());
  task.set_sends_checkpoints(files.sends_checkpoints);
  task.set_time_limit_seconds(absl::ToDoubleSeconds(options_.time_limit));
  task.set_data_folder(options_.data_folder.string());
  task.set_use_landlock(options_.confinement.files.ok());
  task.set_use_seccomp(options_.confinement.system_calls.ok());
  task.set_tenant(tenant.name());
  task.set_threads(options_.threads);
  task.set_check_only(mode == Mode::kCheck);
  *task.mutable_work() = work;

  v1::Progress progress;
  ASSIGN_OR_RETURN(const std::unique_ptr<WorkerProcess> process,
                   Launch([&] { return heartbeat(progress); }));
  absl::Time start = absl::Now();
  // Waiting for the store is not the work's fault.
  const auto store_chunk = [&](const worker::Chunk& chunk) {
    const absl::Time before = absl::Now();
    absl::Status stored =
        files.store_chunk ? files.store_chunk(chunk) : absl::OkStatus();
    start += absl::Now() - before;
    return stored;
  };
  absl::Status within_limits;
  absl::StatusOr<server::Outcome> outcome =
      Exchange(*process, task, store_chunk, progress, [&] {
        within_limits = CheckLimits(*process, start);
        return within_limits.ok() && heartbeat(progress);
      });
  memory_.Forget(this);
  RETURN_IF_ERROR(within_limits);
  return outcome;
}

absl::StatusOr<std::unique_ptr<WorkerProcess>> Worker::Launch(
    Channel::KeepWaiting still_wanted) {
  // Giving up sooner could leave a worker whose id nobody knows.
  const absl::Time deadline = absl::Now() + kLaunchLimit;
  const auto is_in_time = [&] { return absl::Now() < deadline; };
  const auto fork = [&](Channel::KeepWaiting keep_waiting)
      -> absl::StatusOr<std::unique_ptr<WorkerProcess>> {
    RETURN_IF_ERROR(EnsureLauncher());
    auto process = launcher_->Fork(keep_waiting);
    if (process.ok()) return process;
    return Lose(*std::exchange(launcher_, nullptr), process.status());
  };
  auto process = fork(is_in_time);
  if (process.ok()) return process;
  // A launcher that died or froze while idle is not this work's fault.
  return fork([&] { return is_in_time() || still_wanted(); });
}

absl::StatusOr<server::Outcome> Worker::Exchange(
    WorkerProcess& process, const worker::Task& task,
    absl::FunctionRef<absl::Status(const worker::Chunk&)> store_chunk,
    v1::Progress& progress, Channel::KeepWaiting still_wanted) {
  absl::Status status = process.channel().Send(task, still_wanted);
  for (worker::Event event; status.ok();) {
    status = process.channel().Receive(event, still_wanted);
    if (!status.ok()) break;
    if (event.has_outcome()) return std::move(*event.mutable_outcome());
    if (event.has_error() && event.error().code() != 0) {
      return ToStatus(event.error());
    }
    if (event.has_progress()) progress = event.progress();
    if (event.has_chunk()) {
      RETURN_IF_ERROR(store_chunk(event.chunk()));
    }
  }
  return Lose(process, status);
}

absl::Status Worker::CheckLimits(const WorkerProcess& process,
                                 absl::Time start) const {
  const uint64_t used = process.MemoryBytes();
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

absl::Status Worker::Lose(WorkerProcess& process, const absl::Status& error) {
  const std::string end = process.Reap();
  if (absl::IsCancelled(error) || absl::IsInternal(error)) return error;
  metrics_.worker_crashes.Increment();
  return WithReason(
      kWorkerCrashed,
      absl::InternalError(absl::StrCat(
          "the worker process ",
          absl::IsUnavailable(error) ? end : "sent a malformed message")));
}

}  // namespace quantd
