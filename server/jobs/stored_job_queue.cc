#include "server/jobs/stored_job_queue.h"

#include <algorithm>
#include <atomic>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "server/jobs/stored_records.h"
#include "server/periodic.h"
#include "server/store/await_store.h"

namespace quantd {
namespace {

using Answer = Dispatcher::Answer;
using Standing = Dispatcher::Standing;

constexpr absl::Duration kPauseAfterEmptyPoll = absl::Milliseconds(200);
constexpr absl::Duration kLongestWatchPause = absl::Seconds(1);

std::string ActivityId(const JobRecord& record) {
  return absl::StrCat(record.tenant(), "/", record.job().id(), "/",
                      record.incarnation());
}

// The activity's job. NotFound if that has ended or is gone.
absl::StatusOr<JobRecord> UnfinishedJob(StoredRecords& records,
                                        const std::string& activity_id) {
  const std::vector<std::string> parts = absl::StrSplit(activity_id, '/');
  const absl::StatusOr<Tenant> tenant = Tenant::Named(parts.front());
  if (parts.size() != 3 || !tenant.ok()) {
    return absl::NotFoundError("not a job's activity");
  }
  ASSIGN_OR_RETURN(const JobKey key, JobKey::Parse(*tenant, parts[1]));
  ASSIGN_OR_RETURN(JobRecord record, records.Get(key));
  if (HasEnded(record) || ActivityId(record) != activity_id) {
    return key.NotFound();
  }
  return record;
}

// It speaks to the dispatcher and to the store on threads of its own, so that
// neither a large file nor a slow store lets the lease run out.
class DispatchedLease final : public Lease {
 public:
  DispatchedLease(Dispatcher& dispatcher, StoredRecords& records,
                  Dispatcher::Task task, JobRecord taken,
                  absl::Duration lease_timeout)
      : dispatcher_(dispatcher),
        records_(records),
        task_(std::move(task)),
        taken_(std::move(taken)),
        held_(taken_) {
    const absl::Duration interval =
        std::min(lease_timeout / 4, absl::Seconds(1));
    beats_.emplace(interval, interval, [this](const absl::Notification&) {
      if (standing_ == Standing::kHeld) {
        standing_ = dispatcher_.Heartbeat(task_);
      }
    });
    reports_.emplace(interval, interval,
                     [this](const absl::Notification&) { ReportProgress(); });
  }

  ~DispatchedLease() override {
    reports_.reset();
    const bool over =
        absl::IsNotFound(UnfinishedJob(records_, task_.activity_id).status());
    beats_.reset();
    // The record may have told of a cancellation first.
    if (const absl::MutexLock lock(mutex_);
        lost_revision_ && standing_ == Standing::kHeld) {
      standing_ = dispatcher_.Heartbeat(task_);
    }
    if (standing_ == Standing::kLost) return;
    dispatcher_.Respond(task_, standing_ == Standing::kCancelRequested
                                   ? Answer::kCanceled
                               : over ? Answer::kCompleted
                                      : Answer::kRetry);
  }

  const JobRecord& record() const override { return taken_; }

  bool Heartbeat(const JobRecord& held, const v1::Progress& progress) override {
    const absl::MutexLock lock(mutex_);
    if (held.revision() != held_.revision()) held_ = held;
    progress_ = progress;
    return standing_ == Standing::kHeld && lost_revision_ != held.revision();
  }

 private:
  // The record has the last word, since the dispatcher may be out of reach.
  void ReportProgress() {
    mutex_.lock();
    const JobRecord held = held_;
    const v1::Progress progress = progress_;
    mutex_.unlock();
    const absl::StatusOr<JobRecord> now =
        records_.Update(KeyOf(held), [&](JobRecord& record) {
          return IsStillHeld(record, held) && SetProgress(record, progress);
        });
    if (now.ok() ? !IsStillHeld(*now, held) : absl::IsNotFound(now.status())) {
      const absl::MutexLock lock(mutex_);
      lost_revision_ = held.revision();
    }
  }

  Dispatcher& dispatcher_;
  StoredRecords& records_;
  const Dispatcher::Task task_;
  const JobRecord taken_;
  std::atomic<Standing> standing_ = Standing::kHeld;
  absl::Mutex mutex_;
  JobRecord held_ ABSL_GUARDED_BY(mutex_);
  v1::Progress progress_ ABSL_GUARDED_BY(mutex_);
  // Not a flag, since this worker's own start also moves on from `taken_`.
  std::optional<uint64_t> lost_revision_ ABSL_GUARDED_BY(mutex_);
  std::optional<Periodic> beats_;
  std::optional<Periodic> reports_;
};

class StoredJobQueue final : public JobQueue {
 public:
  StoredJobQueue(const ServerOptions& options, ObjectStore& objects,
                 std::unique_ptr<Dispatcher> dispatcher, Metrics& metrics)
      : lease_timeout_(options.temporal.lease_timeout),
        max_queued_jobs_(options.max_queued_jobs),
        records_(objects, metrics),
        dispatcher_(std::move(dispatcher)) {}

  absl::Status MendRecords() { return records_.Mend().status(); }

  absl::StatusOr<JobRecord> Add(const JobRecord& record) override {
    const JobKey key = KeyOf(record);
    absl::StatusOr<JobRecord> stored = records_.Get(key);
    if (absl::IsNotFound(stored.status())) {
      if (!HasEnded(record)) {
        RETURN_IF_ERROR(CheckRoom(key.tenant));
      }
      stored = records_.Add(record);
    }
    if (!stored.ok() || HasEnded(*stored)) return stored;
    absl::Status started = StartActivity(*stored);
    if (started.ok()) return stored;
    // With a request_id, another call may have been told that it is accepted.
    if (record.job().request_id().empty()) {
      records_.Remove(record).IgnoreError();
    }
    return started;
  }

  absl::Status CheckRoom(const Tenant& tenant) override {
    ASSIGN_OR_RETURN(const size_t queued, records_.CountQueued(tenant));
    return queued < max_queued_jobs_ ? absl::OkStatus()
                                     : QueueFull(max_queued_jobs_);
  }

  absl::StatusOr<JobRecord> Get(const JobKey& key) override {
    return records_.Get(key);
  }

  absl::StatusOr<JobRecord> AwaitChange(const JobRecord& seen,
                                        absl::Duration timeout) override {
    // Each look is a request, so a long job gets fewer.
    const absl::Duration age = absl::Now() - ToTime(seen.job().create_time());
    if (timeout > absl::ZeroDuration()) {
      absl::SleepFor(std::max(timeout, std::min(age / 50, kLongestWatchPause)));
    }
    return records_.Get(KeyOf(seen));
  }

  absl::StatusOr<JobRecord> Update(const JobKey& key, Change change) override {
    bool had_ended = false;
    ASSIGN_OR_RETURN(JobRecord now,
                     records_.Update(key, [&](JobRecord& record) {
                       had_ended = HasEnded(record);
                       return change(record);
                     }));
    if (!had_ended && now.job().state() == v1::JOB_STATE_CANCELLED) {
      dispatcher_->RequestCancel(ActivityId(now));
    }
    return now;
  }

  absl::Status Remove(const JobRecord& ended) override {
    return records_.Remove(ended);
  }

  absl::StatusOr<std::vector<JobRecord>> List(
      const Tenant& tenant, const JobFilter& filter) override {
    return records_.List(tenant, filter);
  }

  absl::StatusOr<std::vector<JobRecord>> All() override {
    return records_.All();
  }

  absl::StatusOr<Backlog> Count() override { return records_.CountAll(); }

  std::unique_ptr<Lease> Take() override {
    while (!stop_.stop_requested()) {
      std::optional<Dispatcher::Task> task =
          dispatcher_->Poll(stop_.get_token());
      if (!task) {
        if (!stop_.stop_requested()) absl::SleepFor(kPauseAfterEmptyPoll);
        continue;
      }
      absl::StatusOr<JobRecord> job =
          UnfinishedJob(records_, task->activity_id);
      if (job.ok()) {
        return std::make_unique<DispatchedLease>(
            *dispatcher_, records_, *std::move(task), *std::move(job),
            lease_timeout_);
      }
      const bool over = absl::IsNotFound(job.status());
      LOG(WARNING) << "not running " << task->activity_id << ": "
                   << (over ? "the job has ended, or is not in this store"
                            : job.status().message());
      if (!over) absl::SleepFor(kPauseAfterEmptyPoll);
      dispatcher_->Respond(*task, over ? Answer::kCompleted : Answer::kRetry);
    }
    return nullptr;
  }

  void StopTaking() override { stop_.request_stop(); }

  void RunAlone(absl::FunctionRef<void()> collect) override {
    dispatcher_->RunAlone(stop_.get_token(), [&] {
      // Until this has worked, jobs may lack their activities.
      const absl::Status status = AwaitStore(
          [&] { return !stop_.stop_requested(); }, [&] { return Mend(); });
      if (!status.ok() && !stop_.stop_requested()) {
        LOG(ERROR) << "cannot check the queue against the jobs: "
                   << status.message();
      }
      collect();
    });
  }

 private:
  absl::Status StartActivity(const JobRecord& record) {
    return dispatcher_->Start(KeyOf(record).tenant, ActivityId(record));
  }

  // A job lacks its activity if a server died between storing and starting it,
  // or if the dispatcher has lost its data.
  absl::Status Mend() {
    ASSIGN_OR_RETURN(std::vector<JobRecord> records, records_.Mend());
    std::erase_if(records, HasEnded);
    std::ranges::sort(records, {}, PositionOf);
    for (const JobRecord& record : records) {
      if (stop_.stop_requested()) break;
      RETURN_IF_ERROR(StartActivity(record));
    }
    return absl::OkStatus();
  }

  const absl::Duration lease_timeout_;
  const size_t max_queued_jobs_;
  StoredRecords records_;
  const std::unique_ptr<Dispatcher> dispatcher_;
  std::stop_source stop_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<JobQueue>> OpenStoredJobQueue(
    const ServerOptions& options, ObjectStore& objects,
    std::unique_ptr<Dispatcher> dispatcher, Metrics& metrics) {
  auto queue = std::make_unique<StoredJobQueue>(options, objects,
                                                std::move(dispatcher), metrics);
  // The first release kept no index in a folder. On a full disk this must wait.
  if (options.store.empty()) queue->MendRecords().IgnoreError();
  return queue;
}

}  // namespace quantd
