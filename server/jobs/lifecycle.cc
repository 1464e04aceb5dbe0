#include "server/jobs/lifecycle.h"

#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "server/errors.h"
#include "server/logging.h"

namespace quantd {
namespace {

constexpr uint32_t kMaxCrashes = 3;
// A lost server is rarely the job's fault, but a job that takes down whole
// machines must stop somewhere too.
constexpr uint32_t kMaxLosses = 10;

void End(JobRecord& record, v1::JobState state) {
  record.mutable_job()->set_state(state);
  record.clear_checkpoints();
  *record.mutable_job()->mutable_end_time() = TimestampNow();
}

void EndWithError(JobRecord& record, v1::JobState state,
                  const absl::Status& error) {
  *record.mutable_job()->mutable_error() = ToJobError(error);
  End(record, state);
}

void GiveUp(JobRecord& record, std::string_view why) {
  EndWithError(
      record, v1::JOB_STATE_FAILED,
      WithReason(kWorkerCrashed, absl::InternalError(absl::StrCat(
                                     why, "; the job was tried ",
                                     record.job().attempts(), " times"))));
}

void Requeue(JobRecord& record) {
  record.mutable_job()->set_state(v1::JOB_STATE_QUEUED);
  record.mutable_job()->clear_progress();
}

}  // namespace

void SetResult(JobRecord& record, const JobRecord& result) {
  *record.mutable_outcome() = result.outcome();
  *record.mutable_outputs() = result.outputs();
  record.set_cache_key(result.cache_key());
  *record.mutable_job()->mutable_verdict() = result.job().verdict();
  record.mutable_job()->set_cached(result.job().cached());
  End(record, v1::JOB_STATE_COMPLETED);
}

void NoteIfLost(JobRecord& record) {
  if (record.job().state() != v1::JOB_STATE_RUNNING) return;
  record.set_losses(record.losses() + 1);
  Requeue(record);
}

absl::StatusOr<JobRecord> Lifecycle::Accept(const JobRecord& record) {
  ASSIGN_OR_RETURN(JobRecord stored, queue_.Add(record));
  if (stored.incarnation() == record.incarnation()) Announce(record);
  return stored;
}

absl::StatusOr<JobRecord> Lifecycle::Cancel(const JobKey& key,
                                            const absl::Status& reason) {
  return Move(key, [&](JobRecord& record) {
    if (HasEnded(record)) return false;
    EndWithError(record, v1::JOB_STATE_CANCELLED, reason);
    return true;
  });
}

absl::StatusOr<JobRecord> Lifecycle::Start(const JobRecord& held) {
  bool started = false;
  const auto start = [&](JobRecord& record) {
    started = false;
    if (!IsStillHeld(record, held)) return false;
    NoteIfLost(record);
    if (record.losses() >= kMaxLosses) {
      GiveUp(record, "the server died during the job");
      return true;
    }
    v1::Job& job = *record.mutable_job();
    job.set_state(v1::JOB_STATE_RUNNING);
    job.set_attempts(job.attempts() + 1);
    *job.mutable_start_time() = TimestampNow();
    started = true;
    return true;
  };
  ASSIGN_OR_RETURN(JobRecord now, Move(KeyOf(held), start));
  if (!started) return absl::AbortedError("the job has moved on");
  return now;
}

absl::Status Lifecycle::AddCheckpoint(const JobRecord& held,
                                      const std::string& name,
                                      const BlobKey& file) {
  return queue_
      .Update(KeyOf(held),
              [&](JobRecord& record) {
                if (!IsStillHeld(record, held)) return false;
                (*record.mutable_checkpoints())[name] = file.ToDigest();
                return true;
              })
      .status();
}

absl::StatusOr<JobRecord> Lifecycle::Complete(const JobRecord& held,
                                              const JobRecord& result) {
  bool is_moved = false;
  ASSIGN_OR_RETURN(JobRecord now, MoveHeld(held, [&](JobRecord& record) {
                     SetResult(record, result);
                     is_moved = true;
                   }));
  // Then an earlier call did it, which never heard the store's answer.
  if (!is_moved && now.job().state() == v1::JOB_STATE_COMPLETED &&
      now.incarnation() == held.incarnation() &&
      now.job().attempts() == held.job().attempts()) {
    Announce(now);
  }
  return now;
}

absl::StatusOr<JobRecord> Lifecycle::Fail(const JobRecord& held,
                                          const absl::Status& error) {
  const bool crashed = ReasonOf(error) == kWorkerCrashed;
  if (crashed) {
    LogJob(absl::LogSeverity::kWarning, held.tenant(), held.job().id(),
           error.message());
  }
  return MoveHeld(held, [&](JobRecord& record) {
    if (!crashed) return EndWithError(record, v1::JOB_STATE_FAILED, error);
    record.set_crashes(record.crashes() + 1);
    if (record.crashes() >= kMaxCrashes) return GiveUp(record, error.message());
    Requeue(record);
  });
}

absl::StatusOr<JobRecord> Lifecycle::PutBack(const JobRecord& held) {
  return MoveHeld(held, Requeue);
}

absl::StatusOr<JobRecord> Lifecycle::MoveHeld(
    const JobRecord& held, absl::FunctionRef<void(JobRecord&)> move) {
  return Move(KeyOf(held), [&](JobRecord& record) {
    // It is QUEUED if this very move was made, and the store's answer was lost.
    if (!IsStillHeld(record, held) ||
        record.job().state() != v1::JOB_STATE_RUNNING) {
      return false;
    }
    move(record);
    return true;
  });
}

absl::StatusOr<JobRecord> Lifecycle::Move(const JobKey& key,
                                          JobQueue::Change change) {
  bool moved = false;
  ASSIGN_OR_RETURN(JobRecord now, queue_.Update(key, [&](JobRecord& record) {
    moved = change(record);
    return moved;
  }));
  if (moved) Announce(now);
  return now;
}

void Lifecycle::Announce(const JobRecord& record) {
  const v1::Job& job = record.job();
  std::string message =
      "job " + absl::AsciiStrToLower(absl::StripPrefix(
                   v1::JobState_Name(job.state()), "JOB_STATE_"));
  if (job.cached()) message += " from the cache";
  if (job.has_error()) absl::StrAppend(&message, ": ", job.error().message());
  LogJob(job.state() == v1::JOB_STATE_FAILED ? absl::LogSeverity::kWarning
                                             : absl::LogSeverity::kInfo,
         record.tenant(), job.id(), message);
  if (record.hidden()) return;
  if (job.state() == v1::JOB_STATE_RUNNING) metrics_.JobStarted(job);
  if (HasEnded(record)) metrics_.JobEnded(job);
}

}  // namespace quantd
