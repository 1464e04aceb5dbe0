#include "server/temporal/temporal_job_queue.h"

#include <algorithm>
#include <functional>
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
#include "server/periodic.h"
#include "server/temporal/record_files.h"
#include "server/temporal/temporal_client.h"

namespace quantd {
namespace {

using Answer = TemporalClient::Answer;
using Standing = TemporalClient::Standing;

// Temporal answers an idle poll after 60 s, or shortly before its deadline.
constexpr absl::Duration kJobPoll = absl::Seconds(70);
constexpr absl::Duration kCollectionPoll = absl::Seconds(5);
constexpr absl::Duration kPauseAfterEmptyPoll = absl::Milliseconds(200);

std::string ActivityId(const JobRecord& record) {
  return absl::StrCat(record.tenant(), "/", record.job().id(), "/",
                      record.incarnation());
}

// The activity's job. NotFound if that has ended or is gone.
absl::StatusOr<JobRecord> UnfinishedJob(const RecordFiles& records,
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

class TemporalLease final : public Lease {
 public:
  TemporalLease(TemporalClient& client, const RecordFiles& records,
                TemporalClient::Task task, JobRecord taken,
                absl::Duration lease_timeout)
      : client_(client),
        records_(records),
        task_(std::move(task)),
        taken_(std::move(taken)),
        interval_(std::min(lease_timeout / 4, absl::Seconds(1))),
        next_beat_(absl::Now() + interval_) {}

  ~TemporalLease() override {
    if (standing_ == Standing::kLost) return;
    if (standing_ == Standing::kCancelRequested) {
      client_.Respond(task_, Answer::kCanceled);
    } else {
      const bool over =
          absl::IsNotFound(UnfinishedJob(records_, task_.activity_id).status());
      client_.Respond(task_, over ? Answer::kCompleted : Answer::kRetry);
    }
  }

  const JobRecord& record() const override { return taken_; }

  bool Heartbeat(const JobRecord& held, const v1::Progress& progress) override {
    if (absl::Now() < next_beat_) return true;
    standing_ = client_.Heartbeat(task_);
    if (standing_ != Standing::kHeld) return false;
    // The record has the last word, since Temporal may be out of reach.
    const absl::StatusOr<JobRecord> now =
        records_.Update(KeyOf(held), [&](JobRecord& record) {
          return IsStillHeld(record, held) && SetProgress(record, progress);
        });
    next_beat_ = absl::Now() + interval_;
    return now.ok() ? IsStillHeld(*now, held) : !absl::IsNotFound(now.status());
  }

 private:
  TemporalClient& client_;
  const RecordFiles& records_;
  const TemporalClient::Task task_;
  const JobRecord taken_;
  const absl::Duration interval_;
  absl::Time next_beat_;
  Standing standing_ = Standing::kHeld;
};

class TemporalJobQueue final : public JobQueue {
 public:
  TemporalJobQueue(const ServerOptions& options, Metrics& metrics)
      : options_(options.temporal),
        max_queued_jobs_(options.max_queued_jobs),
        records_(options.data_folder, metrics),
        client_(options.temporal, metrics) {}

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
    return records_.CountQueued(tenant) < max_queued_jobs_
               ? absl::OkStatus()
               : QueueFull(max_queued_jobs_);
  }

  absl::StatusOr<JobRecord> Get(const JobKey& key) override {
    return records_.Get(key);
  }

  absl::StatusOr<JobRecord> AwaitChange(const JobKey& key,
                                        uint64_t /*revision*/,
                                        absl::Duration timeout) override {
    absl::SleepFor(timeout);
    return records_.Get(key);
  }

  absl::StatusOr<JobRecord> Update(const JobKey& key, Change change) override {
    bool had_ended = false;
    ASSIGN_OR_RETURN(JobRecord now,
                     records_.Update(key, [&](JobRecord& record) {
                       had_ended = HasEnded(record);
                       return change(record);
                     }));
    if (!had_ended && now.job().state() == v1::JOB_STATE_CANCELLED) {
      client_.RequestCancel(ActivityId(now));
    }
    return now;
  }

  absl::Status Remove(const JobRecord& ended) override {
    return records_.Remove(ended);
  }

  absl::StatusOr<std::vector<JobRecord>> List(
      const Tenant& tenant, const JobFilter& filter) override {
    ASSIGN_OR_RETURN(std::vector<JobRecord> records, records_.OfTenant(tenant));
    std::erase_if(records, [&](const JobRecord& record) {
      return record.hidden() || PositionOf(record) >= filter.before ||
             (filter.state != v1::JOB_STATE_UNSPECIFIED &&
              record.job().state() != filter.state);
    });
    std::ranges::sort(records, std::greater(), PositionOf);
    records.resize(std::min(records.size(), filter.limit));
    return records;
  }

  absl::StatusOr<std::vector<JobRecord>> All() override {
    return records_.All();
  }

  size_t Depth() override { return records_.CountQueued(); }

  std::unique_ptr<Lease> Take() override {
    while (!stop_.stop_requested()) {
      std::optional<TemporalClient::Task> task =
          client_.Poll(options_.task_queue, kJobPoll, stop_.get_token());
      if (!task) {
        if (!stop_.stop_requested()) absl::SleepFor(kPauseAfterEmptyPoll);
        continue;
      }
      absl::StatusOr<JobRecord> job =
          UnfinishedJob(records_, task->activity_id);
      if (job.ok()) {
        return std::make_unique<TemporalLease>(
            client_, records_, *std::move(task), *std::move(job),
            options_.lease_timeout);
      }
      const bool over = absl::IsNotFound(job.status());
      LOG(WARNING) << "not running " << task->activity_id << ": "
                   << (over ? "the job has ended, or is not in this data folder"
                            : job.status().message());
      client_.Respond(*task, over ? Answer::kCompleted : Answer::kRetry);
    }
    return nullptr;
  }

  void StopTaking() override { stop_.request_stop(); }

  void RunAlone(absl::FunctionRef<void()> collect) override {
    // Also the name of a task queue, so that it never waits behind jobs.
    const std::string id = options_.task_queue + "-collect-garbage";
    if (stop_.stop_requested() || !client_.Start(id, id).ok()) {
      return;
    }
    const std::optional<TemporalClient::Task> task =
        client_.Poll(id, kCollectionPoll, stop_.get_token());
    if (!task) return;
    // If the lease is lost all the same, two collections at once do no harm.
    std::optional<Periodic> heartbeat;
    heartbeat.emplace(
        options_.lease_timeout / 4,
        [&](const absl::Notification&) { client_.Heartbeat(*task); });
    if (const absl::Status status = Mend(); !status.ok()) {
      LOG(ERROR) << "cannot check the queue against the jobs: "
                 << status.message();
    }
    collect();
    heartbeat.reset();
    client_.Respond(*task, Answer::kCompleted);
  }

 private:
  absl::Status StartActivity(const JobRecord& record) {
    return client_.Start(options_.task_queue, ActivityId(record));
  }

  // A job lacks its activity if a server died between storing and starting it,
  // or if Temporal has lost its data.
  absl::Status Mend() {
    ASSIGN_OR_RETURN(const std::vector<JobRecord> records, records_.All());
    for (const JobRecord& record : records) {
      if (!HasEnded(record) && !stop_.stop_requested()) {
        RETURN_IF_ERROR(StartActivity(record));
      }
    }
    return records_.MendCounts();
  }

  const TemporalOptions options_;
  const size_t max_queued_jobs_;
  const RecordFiles records_;
  TemporalClient client_;
  std::stop_source stop_;
};

}  // namespace

std::unique_ptr<JobQueue> ConnectTemporalJobQueue(const ServerOptions& options,
                                                  Metrics& metrics) {
  return std::make_unique<TemporalJobQueue>(options, metrics);
}

}  // namespace quantd
