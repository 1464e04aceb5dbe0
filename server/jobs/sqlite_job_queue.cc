#include "server/jobs/sqlite_job_queue.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/synchronization/mutex.h"
#include "server/jobs/database.h"
#include "server/jobs/lifecycle.h"
#include "server/jobs/stand_ins.h"
#include "server/store/data_folder.h"
#include "server/store/names.h"

namespace quantd {
namespace {

// The other columns repeat parts of `record`, for queries.
constexpr const char* kSchema[] = {
    R"(CREATE TABLE IF NOT EXISTS jobs (
         tenant TEXT NOT NULL, id TEXT NOT NULL, created INTEGER NOT NULL,
         state INTEGER NOT NULL, hidden INTEGER NOT NULL, record BLOB NOT NULL,
         PRIMARY KEY (tenant, id)) STRICT)",
    "CREATE INDEX IF NOT EXISTS jobs_in_order ON jobs (tenant, created, id)",
};
enum Column { kTenant, kId, kCreated, kState, kHidden, kRecord };

// Unfinished jobs are in memory too, with their progress, which is not stored.
class SqliteJobQueue final : public JobQueue {
 public:
  SqliteJobQueue(Database database, size_t max_queued_jobs, Metrics& metrics)
      : max_queued_jobs_(max_queued_jobs),
        metrics_(metrics),
        stand_ins_(metrics),
        database_(std::move(database)) {}

  absl::Status Recover() {
    const absl::MutexLock lock(mutex_);
    // All of them, so that any damage is known before the first call.
    ASSIGN_OR_RETURN(std::vector<JobRecord> records,
                     Query("SELECT * FROM jobs"));
    for (JobRecord& record : records) {
      if (HasEnded(record)) continue;
      NoteIfLost(record);
      // On a full disk the server still starts, and the next change stores it.
      Write(record).IgnoreError();
      Enqueue(record);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<JobRecord> Add(const JobRecord& record) override {
    const absl::MutexLock lock(mutex_);
    const JobKey key = KeyOf(record);
    if (auto earlier = Find(key); !absl::IsNotFound(earlier.status())) {
      return earlier;
    }
    if (!HasEnded(record)) {
      RETURN_IF_ERROR(CheckRoomLocked(key.tenant));
    }
    RETURN_IF_ERROR(Write(record));
    if (!HasEnded(record)) Enqueue(record);
    return record;
  }

  absl::Status CheckRoom(const Tenant& tenant) override {
    const absl::MutexLock lock(mutex_);
    return CheckRoomLocked(tenant);
  }

  absl::StatusOr<JobRecord> Get(const JobKey& key) override {
    const absl::MutexLock lock(mutex_);
    return Find(key);
  }

  absl::StatusOr<JobRecord> AwaitChange(const JobRecord& seen,
                                        absl::Duration timeout) override {
    const JobKey key = KeyOf(seen);
    const absl::MutexLock lock(mutex_);
    const std::shared_ptr<OpenJob> job = FindOpen(key);
    if (job == nullptr) return Find(key);
    if (job->record.revision() == seen.revision()) {
      job->changed.WaitWithTimeout(&mutex_, timeout);
    }
    return job->record;
  }

  absl::StatusOr<JobRecord> Update(const JobKey& key, Change change) override {
    const absl::MutexLock lock(mutex_);
    ASSIGN_OR_RETURN(JobRecord record, Find(key));
    if (!change(record)) return record;
    record.set_revision(record.revision() + 1);
    RETURN_IF_ERROR(Write(record));
    if (const std::shared_ptr<OpenJob> job = FindOpen(key)) {
      job->record = record;
      job->changed.SignalAll();
    }
    if (HasEnded(record)) {
      unfinished_ -= open_.erase(key);
      depth_ -= lanes_[key.tenant].waiting.erase(PositionOf(record));
    }
    return record;
  }

  absl::Status Remove(const JobRecord& ended) override {
    const absl::MutexLock lock(mutex_);
    const JobKey key = KeyOf(ended);
    ASSIGN_OR_RETURN(const JobRecord now, Find(key));
    if (now.incarnation() != ended.incarnation()) return key.NotFound();
    stand_ins_.Forget(key);
    return Query("DELETE FROM jobs WHERE tenant = ? AND id = ?",
                 {key.tenant.name(), key.id})
        .status();
  }

  absl::StatusOr<std::vector<JobRecord>> List(
      const Tenant& tenant, const JobFilter& filter) override {
    const absl::MutexLock lock(mutex_);
    return Query(R"(SELECT * FROM jobs
                 WHERE tenant = ? AND (created, id) < (?, ?) AND ? IN (0, state) AND NOT hidden
                 ORDER BY created DESC, id DESC LIMIT ?)",
                 {tenant.name(), filter.before.create_nanos, filter.before.id,
                  filter.state, static_cast<int64_t>(filter.limit)});
  }

  absl::StatusOr<std::vector<JobRecord>> All() override {
    const absl::MutexLock lock(mutex_);
    return Query("SELECT * FROM jobs");
  }

  absl::StatusOr<Backlog> Count() override {
    return Backlog{depth_, unfinished_};
  }

  std::unique_ptr<Lease> Take() override {
    const auto ready = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
      return stopped_ || depth_ > 0;
    };
    const absl::MutexLock lock(mutex_, absl::Condition(&ready));
    if (stopped_) return nullptr;
    auto& [tenant, lane] =
        *std::ranges::min_element(lanes_, {}, [](const auto& entry) {
          const Lane& each = entry.second;
          return std::tuple(each.waiting.empty(), each.leases, each.last_turn);
        });
    const JobKey key = {tenant,
                        lane.waiting.extract(lane.waiting.begin()).value().id};
    --depth_;
    ++lane.leases;
    lane.last_turn = ++turns_;
    return std::make_unique<LocalLease>(*this, open_.at(key));
  }

  void StopTaking() override {
    const absl::MutexLock lock(mutex_);
    stopped_ = true;
  }

  void RunAlone(absl::FunctionRef<void()> collect) override { collect(); }

 private:
  struct OpenJob {
    JobRecord record;
    absl::CondVar changed;
  };

  // One tenant's share of the queue.
  struct Lane {
    std::set<JobPosition> waiting;
    int leases = 0;
    uint64_t last_turn = 0;
  };

  class LocalLease final : public Lease {
   public:
    LocalLease(SqliteJobQueue& queue, std::shared_ptr<OpenJob> job)
        : queue_(queue), job_(std::move(job)), taken_(job_->record) {}

    ~LocalLease() override {
      const absl::MutexLock lock(queue_.mutex_);
      Lane& lane = queue_.lanes_[KeyOf(taken_).tenant];
      --lane.leases;
      if (HasEnded(job_->record)) return;
      lane.waiting.insert(PositionOf(taken_));
      ++queue_.depth_;
    }

    const JobRecord& record() const override { return taken_; }

    bool Heartbeat(const JobRecord& held,
                   const v1::Progress& progress) override {
      const absl::MutexLock lock(queue_.mutex_);
      JobRecord& now = job_->record;
      if (!IsStillHeld(now, held)) return false;
      if (SetProgress(now, progress)) {
        now.set_revision(now.revision() + 1);
        job_->changed.SignalAll();
      }
      return true;
    }

   private:
    SqliteJobQueue& queue_;
    const std::shared_ptr<OpenJob> job_;
    const JobRecord taken_;
  };

  absl::StatusOr<std::vector<JobRecord>> Query(
      const char* sql, std::initializer_list<Database::Argument> arguments = {})
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const auto rows = database_.Run(sql, arguments);
    if (!rows.ok()) {
      metrics_.queue_errors.Increment();
      return rows.status();
    }
    std::vector<JobRecord> records;
    for (const Database::Row& row : *rows) {
      const absl::StatusOr<Tenant> tenant = Tenant::Named(row[kTenant]);
      if (tenant.ok() && IsId(row[kId])) {  // Or no call could name it.
        records.push_back(RecordOf({*tenant, row[kId]}, row));
      }
    }
    return records;
  }

  JobRecord RecordOf(const JobKey& key, const Database::Row& row)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (const auto job = FindOpen(key)) return job->record;
    absl::StatusOr<JobRecord> parsed = ParseRecord(key, row[kRecord]);
    if (parsed.ok()) return *std::move(parsed);
    int64_t created = 0;
    if (!absl::SimpleAtoi(row[kCreated], &created)) created = 0;
    JobRecord stand_in = stand_ins_.For(key, created, parsed.status());
    stand_in.set_hidden(row[kHidden] == "1");
    // So that a list by state agrees.
    database_
        .Run(
            "UPDATE jobs SET state = ?1 WHERE tenant = ?2 AND id = ?3 AND "
            "state != ?1",
            {stand_in.job().state(), key.tenant.name(), key.id})
        .IgnoreError();
    return stand_in;
  }

  absl::Status Write(const JobRecord& record)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return Query(R"(INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO
                    UPDATE SET state = excluded.state, record = excluded.record)",
                 {record.tenant(), record.job().id(),
                  PositionOf(record).create_nanos, record.job().state(),
                  int64_t{record.hidden()},
                  Database::Bytes{record.SerializeAsString()}})
        .status();
  }

  std::shared_ptr<OpenJob> FindOpen(const JobKey& key)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const auto found = open_.find(key);
    return found == open_.end() ? nullptr : found->second;
  }

  absl::StatusOr<JobRecord> Find(const JobKey& key)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (const auto job = FindOpen(key)) return job->record;
    ASSIGN_OR_RETURN(std::vector<JobRecord> found,
                     Query("SELECT * FROM jobs WHERE tenant = ? AND id = ?",
                           {key.tenant.name(), key.id}));
    if (found.empty()) return key.NotFound();
    return std::move(found.front());
  }

  absl::Status CheckRoomLocked(const Tenant& tenant)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return lanes_[tenant].waiting.size() < max_queued_jobs_
               ? absl::OkStatus()
               : QueueFull(max_queued_jobs_);
  }

  void Enqueue(const JobRecord& record) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const JobKey key = KeyOf(record);
    open_[key] = std::make_shared<OpenJob>(record);
    lanes_[key.tenant].waiting.insert(PositionOf(record));
    ++depth_;
    ++unfinished_;
  }

  const size_t max_queued_jobs_;
  Metrics& metrics_;
  StandIns stand_ins_;

  absl::Mutex mutex_;
  Database database_ ABSL_GUARDED_BY(mutex_);
  // Shared, so that waiters and leases keep a job that has ended.
  std::map<JobKey, std::shared_ptr<OpenJob>> open_ ABSL_GUARDED_BY(mutex_);
  std::map<Tenant, Lane> lanes_ ABSL_GUARDED_BY(mutex_);
  uint64_t turns_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopped_ ABSL_GUARDED_BY(mutex_) = false;
  // Changed only under the mutex.
  std::atomic<size_t> depth_ = 0;
  std::atomic<size_t> unfinished_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<JobQueue>> OpenSqliteJobQueue(
    const ServerOptions& options, Metrics& metrics) {
  ASSIGN_OR_RETURN(Database database,
                   Database::Open(options.data_folder / kJobDatabaseName));
  for (const char* setting : {
           // Spares the log a mapped index, which a full disk turns to SIGBUS.
           "PRAGMA locking_mode = EXCLUSIVE",
           options.is_private ? "PRAGMA synchronous = OFF"
                              : "PRAGMA synchronous = FULL",
           "PRAGMA journal_mode = WAL",
           "PRAGMA wal_autocheckpoint = 64",
       }) {
    RETURN_IF_ERROR(database.Run(setting).status());
  }
  for (const char* statement : kSchema) {
    RETURN_IF_ERROR(database.Run(statement).status());
  }
  auto queue = std::make_unique<SqliteJobQueue>(
      std::move(database), options.max_queued_jobs, metrics);
  RETURN_IF_ERROR(queue->Recover());
  return queue;
}

}  // namespace quantd
