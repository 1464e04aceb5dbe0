#include "server/jobs/memory_job_queue.h"

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/log/check.h"
#include "absl/log/log.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "google/protobuf/util/time_util.h"
#include "quantd/v1/service.pb.h"
#include "server/jobs/identity.h"
#include "server/jobs/job_queue.h"
#include "server/jobs/job_state.h"
#include "server/tenant.h"
#include "server/wire_text.h"

namespace quantd {
namespace {

// TimeUtil::GetCurrentTime() would drop the fraction of the second.
google::protobuf::Timestamp Now() {
  return google::protobuf::util::TimeUtil::NanosecondsToTimestamp(
      absl::GetCurrentTimeNanos());
}

bool operator==(const v1::Progress& a, const v1::Progress& b) {
  return a.stage() == b.stage() && a.done() == b.done() &&
         a.total() == b.total();
}

absl::Status ShuttingDown() {
  return absl::UnavailableError("the server is shutting down");
}

}  // namespace

absl::StatusOr<JobSnapshot> MemoryJobQueue::Submit(
    const Tenant& tenant, v1::QuantizeModelRequest request) {
  const std::string request_id = request.request_id();
  const auto entry = std::make_shared<Entry>(Entry{
      .key = {tenant, NewJobId()},
      .fingerprint = request_id.empty() ? "" : Fingerprint(request),
  });

  const absl::MutexLock lock(mutex_);
  if (closed_) return ShuttingDown();
  if (const auto first = by_request_id_.find({tenant, request_id});
      first != by_request_id_.end()) {
    const Entry& earlier = *first->second;
    if (earlier.fingerprint == entry->fingerprint) return earlier.now;
    return absl::AlreadyExistsError(absl::StrCat(
        "request_id '", request_id, "' belongs to job ", earlier.key.id,
        ", which has another model, other data or other options"));
  }
  if (waiting_.size() >= limits_.max_queued_jobs) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the queue is full (--max-queued-jobs is ",
                     limits_.max_queued_jobs, "); try again later"));
  }

  v1::Job& job = entry->now.job;
  job.set_id(entry->key.id);
  job.set_state(v1::JOB_STATE_QUEUED);
  job.set_request_id(request_id);
  *job.mutable_create_time() = Now();
  if (request.has_max_inline_bytes()) {
    entry->now.max_inline_bytes = request.max_inline_bytes();
  }
  jobs_.emplace(entry->key, entry);
  if (!request_id.empty()) by_request_id_[{tenant, request_id}] = entry;
  waiting_.push_back({entry->key, std::move(request)});
  metrics_.SetQueueDepth(waiting_.size());
  return entry->now;
}

absl::StatusOr<JobSnapshot> MemoryJobQueue::Get(const JobKey& key) {
  const absl::MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(const EntryPtr entry, Find(key));
  return entry->now;
}

absl::StatusOr<JobSnapshot> MemoryJobQueue::AwaitChange(
    const JobKey& key, uint64_t revision, absl::Duration timeout) {
  const absl::MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(const EntryPtr entry, Find(key));
  const auto changed = [&] { return entry->now.revision > revision; };
  mutex_.AwaitWithTimeout(absl::Condition(&changed), timeout);
  return entry->now;
}

absl::StatusOr<JobSnapshot> MemoryJobQueue::Cancel(const JobKey& key,
                                                   const absl::Status& reason) {
  const absl::MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(const EntryPtr entry, Find(key));
  std::erase_if(waiting_,
                [&key](const Assignment& job) { return job.key == key; });
  metrics_.SetQueueDepth(waiting_.size());
  End(entry, v1::JOB_STATE_CANCELLED, reason);
  return entry->now;
}

std::optional<Assignment> MemoryJobQueue::Take() {
  const auto ready = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return closed_ || !waiting_.empty();
  };
  const absl::MutexLock lock(mutex_, absl::Condition(&ready));
  if (closed_) return std::nullopt;

  Assignment assignment = std::move(waiting_.front());
  waiting_.pop_front();
  metrics_.SetQueueDepth(waiting_.size());
  Entry& entry = *jobs_.at(assignment.key);
  *entry.now.job.mutable_start_time() = Now();
  Move(entry, v1::JOB_STATE_RUNNING);
  metrics_.JobStarted(entry.now.job);
  return assignment;
}

bool MemoryJobQueue::Heartbeat(const JobKey& key,
                               const v1::Progress& progress) {
  const absl::MutexLock lock(mutex_);
  const absl::StatusOr<EntryPtr> entry = Find(key);
  if (!entry.ok()) return false;
  JobSnapshot& now = (*entry)->now;
  if (now.job.state() != v1::JOB_STATE_RUNNING) return false;
  if (now.job.progress() != progress) {
    *now.job.mutable_progress() = progress;
    ++now.revision;
  }
  return true;
}

void MemoryJobQueue::Finish(const JobKey& key,
                            absl::StatusOr<v1::QuantizeModelResponse> result) {
  const absl::MutexLock lock(mutex_);
  const absl::StatusOr<EntryPtr> entry = Find(key);
  if (!entry.ok()) return;  // Cancelled, and already forgotten.
  const v1::JobState state =
      result.ok() ? v1::JOB_STATE_COMPLETED : v1::JOB_STATE_FAILED;
  End(*entry, state, std::move(result));
}

void MemoryJobQueue::Close() {
  const absl::MutexLock lock(mutex_);
  closed_ = true;
  waiting_.clear();
  metrics_.SetQueueDepth(0);
  // Ending one job may forget others, so this walks a copy.
  const std::map<JobKey, EntryPtr> jobs = jobs_;
  for (const auto& [key, entry] : jobs) {
    End(entry, v1::JOB_STATE_CANCELLED, ShuttingDown());
  }
}

absl::StatusOr<MemoryJobQueue::EntryPtr> MemoryJobQueue::Find(
    const JobKey& key) const {
  if (const auto found = jobs_.find(key); found != jobs_.end()) {
    return found->second;
  }
  return absl::NotFoundError(absl::StrCat("there is no job '", key.id, "'"));
}

void MemoryJobQueue::Move(Entry& entry, v1::JobState state) {
  v1::Job& job = entry.now.job;
  CHECK(CanMove(job.state(), state)) << job.state() << " to " << state;
  job.set_state(state);
  ++entry.now.revision;
  // On one line, so that a name in a model cannot forge a line of the log.
  LOG(INFO) << "job " << job.id() << " " << v1::JobState_Name(state)
            << (job.has_error() ? ": " : "")
            << absl::StrReplaceAll(job.error().message(), {{"\n", " "}});
}

void MemoryJobQueue::End(const EntryPtr& entry, v1::JobState state,
                         absl::StatusOr<v1::QuantizeModelResponse> result) {
  v1::Job& job = entry->now.job;
  if (IsFinal(job.state())) return;
  if (result.ok()) {
    *job.mutable_result() = *std::move(result);
    job.mutable_result()->set_job_id(job.id());
  } else {
    job.mutable_error()->set_code(result.status().raw_code());
    job.mutable_error()->set_message(
        FitStatusMessage(result.status().message()));
  }
  *job.mutable_end_time() = Now();
  Move(*entry, state);
  metrics_.JobEnded(job);

  entry->ended_bytes = job.SpaceUsedLong();
  ended_bytes_ += entry->ended_bytes;
  ended_.push_back(entry);
  ForgetOldJobs();
}

void MemoryJobQueue::ForgetOldJobs() {
  // The last job stays whatever its size, so that its caller can fetch it.
  while (ended_.size() > 1 && (ended_.size() > limits_.max_ended_jobs ||
                               ended_bytes_ > limits_.max_ended_bytes)) {
    const Entry& oldest = *ended_.front();
    ended_bytes_ -= oldest.ended_bytes;
    by_request_id_.erase({oldest.key.tenant, oldest.now.job.request_id()});
    jobs_.erase(oldest.key);
    ended_.pop_front();
  }
}

}  // namespace quantd
