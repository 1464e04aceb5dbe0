#include "server/worker/worker.h"

#include <string>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace quantd {

absl::Status Worker::EnsureProcess() {
  if (process_ != nullptr) return absl::OkStatus();
  ASSIGN_OR_RETURN(process_, WorkerProcess::Spawn(options_.executable));
  return absl::OkStatus();
}

absl::StatusOr<server::Outcome> Worker::Run(const Tenant& tenant,
                                            const server::Work& work,
                                            Heartbeat heartbeat) {
  v1::Progress progress;
  const auto still_wanted = [&] { return heartbeat(progress); };

  worker::Task task;
  task.set_data_folder(options_.data_folder.string());
  task.set_tenant(tenant.name());
  task.set_threads(options_.threads);
  *task.mutable_work() = work;
  absl::Status accepted = HandOver(task, still_wanted);
  // A process that died while idle is not this work's fault.
  if (absl::IsInternal(accepted)) accepted = HandOver(task, still_wanted);
  RETURN_IF_ERROR(accepted);

  while (true) {
    worker::Event event;
    RETURN_IF_ERROR(
        DropProcessOnError(process_->channel().Receive(event, still_wanted)));
    if (event.has_outcome()) return std::move(*event.mutable_outcome());
    if (event.has_error()) {
      return absl::Status(static_cast<absl::StatusCode>(event.error().code()),
                          event.error().message());
    }
    progress = event.progress();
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

absl::Status Worker::DropProcessOnError(const absl::Status& status) {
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

}  // namespace quantd
