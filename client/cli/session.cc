#include "client/cli/session.h"

#include "absl/status/status_macros.h"
#include "client/cli/interrupts.h"
#include "client/cli/summary.h"

namespace quantd {

absl::StatusOr<Session> Session::Open(const ServerFlags& flags,
                                      ProgressDisplay& progress) {
  Session session(progress);
  session.stop_ = StopOnInterrupt();
  if (flags.address.empty()) {
    ASSIGN_OR_RETURN(session.server_, PrivateServer::Start());
  }
  session.client_ = std::make_unique<Client>(
      session.server_ ? session.server_->address() : flags.address,
      session.stop_);
  return session;
}

absl::Status Session::Upload(const LocalBlobs& blobs) const {
  return client_->Upload(blobs, [&](uint64_t done, uint64_t total) {
    progress_->Show("upload", done, total);
  });
}

absl::StatusOr<v1::QuantizeModelResponse> Session::Wait(
    const std::string& job_id) const {
  return client_->Wait(job_id, [&](const v1::Job& job) {
    const v1::Progress& now = job.progress();
    if (job.state() == v1::JOB_STATE_QUEUED) {
      progress_->Show("queued");
    } else if (job.state() == v1::JOB_STATE_RUNNING &&
               now.stage() != v1::STAGE_UNSPECIFIED) {
      progress_->Show(StageName(now.stage()), now.done(), now.total());
    }
  });
}

}  // namespace quantd
