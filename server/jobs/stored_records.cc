#include "server/jobs/stored_records.h"

#include <algorithm>
#include <set>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "google/protobuf/util/time_util.h"
#include "server/parallel.h"
#include "server/store/data_folder.h"
#include "server/store/names.h"

namespace quantd {
namespace {

constexpr size_t kReadsAtOnce = 16;
constexpr size_t kNamesInAListing = 1000;
// An entry of the index comes before its record, but not by this much.
constexpr absl::Duration kLongestAdd = absl::Minutes(10);
constexpr v1::JobState kNoJob = v1::JOB_STATE_UNSPECIFIED;

struct Mark {
  const char* folder;
  bool (*is_due)(v1::JobState);
};
constexpr Mark kQueuedMark = {"queued/", [](v1::JobState state) {
                                return state == v1::JOB_STATE_QUEUED;
                              }};
constexpr Mark kUnfinishedMark = {"unfinished/", [](v1::JobState state) {
                                    return state == v1::JOB_STATE_QUEUED ||
                                           state == v1::JOB_STATE_RUNNING;
                                  }};

std::string RecordKey(const JobKey& key) {
  return absl::StrCat(kJobFolderName, "/", key.tenant.name(), "/", key.id, "/",
                      kRecordName);
}

absl::StatusOr<std::set<JobKey>> MarkedJobs(const ObjectStore& objects,
                                            const std::string& folder) {
  ASSIGN_OR_RETURN(const auto entries, objects.ListAll(folder));
  std::set<JobKey> keys;
  for (const ObjectStore::Entry& entry : entries) {
    const auto parts = PartsOfKey(entry.key, {IsAnyName, IsTenantName, IsId});
    if (!parts.empty()) keys.insert({*Tenant::Named(parts[1]), parts[2]});
  }
  return keys;
}

// If this fails, Mend makes up for it.
void SetMark(ObjectStore& objects, const Mark& mark, const JobKey& key,
             v1::JobState state) {
  const std::string name =
      absl::StrCat(mark.folder, key.tenant.name(), "/", key.id);
  (mark.is_due(state) ? objects.Put(name, "\n", ObjectStore::kAlways)
                      : objects.Delete(name, ObjectStore::kAlways))
      .IgnoreError();
}

bool MayHaveState(const JobIndex::Entry& entry, v1::JobState state) {
  return state == kNoJob || entry.states.contains(state) ||
         entry.states == std::set{kNoJob};
}

}  // namespace

absl::StatusOr<JobRecord> StoredRecords::Add(const JobRecord& record) {
  const JobKey key = KeyOf(record);
  if (!record.hidden()) {
    RETURN_IF_ERROR(
        index_.Add(key.tenant, PositionOf(record), JobIndex::StateOf(record)));
  }
  return UntilUncontested([&]() -> absl::StatusOr<JobRecord> {
    absl::Status added = objects_.Put(
        RecordKey(key), record.SerializeAsString(), ObjectStore::kAbsent);
    if (absl::IsAborted(added)) {
      absl::StatusOr<JobRecord> earlier = Get(key);
      return absl::IsNotFound(earlier.status()) ? added : earlier;
    }
    RETURN_IF_ERROR(added);
    SetMarks(key, kNoJob, record.job().state());
    return record;
  });
}

absl::StatusOr<JobRecord> StoredRecords::Get(const JobKey& key) {
  ASSIGN_OR_RETURN(Versioned stored, Read(key));
  return std::move(stored.record);
}

absl::StatusOr<JobRecord> StoredRecords::Update(const JobKey& key,
                                                JobQueue::Change change) {
  return UntilUncontested([&]() -> absl::StatusOr<JobRecord> {
    ASSIGN_OR_RETURN(Versioned stored, Read(key));
    JobRecord& record = stored.record;
    const v1::JobState before = record.job().state();
    if (!change(record)) return record;
    record.set_revision(record.revision() + 1);
    RETURN_IF_ERROR(objects_.Put(RecordKey(key), record.SerializeAsString(),
                                 stored.version));
    SetMarks(key, before, record.job().state());
    if (HasEnded(record) && !record.hidden()) {
      index_.Add(key.tenant, PositionOf(record), record.job().state())
          .IgnoreError();
    }
    return record;
  });
}

absl::Status StoredRecords::Remove(const JobRecord& record) {
  const JobKey key = KeyOf(record);
  return UntilUncontested([&]() -> absl::Status {
    ASSIGN_OR_RETURN(const Versioned now, Read(key));
    if (now.record.incarnation() != record.incarnation()) return key.NotFound();
    RETURN_IF_ERROR(objects_.Delete(RecordKey(key), now.version));
    SetMarks(key, now.record.job().state(), kNoJob);
    if (!record.hidden()) {
      index_.Remove({key.tenant,
                     PositionOf(now.record),
                     {kNoJob, JobIndex::StateOf(now.record)}});
    }
    stand_ins_.Forget(key);
    return absl::OkStatus();
  });
}

absl::StatusOr<std::vector<JobRecord>> StoredRecords::List(
    const Tenant& tenant, const JobFilter& filter) {
  std::vector<JobRecord> records;
  JobPosition position = filter.before;
  while (records.size() < filter.limit) {
    const size_t wanted = filter.limit - records.size();
    ASSIGN_OR_RETURN(const std::vector<JobIndex::Entry> listed,
                     index_.Before(tenant, position,
                                   filter.state == kNoJob ? 2 * wanted + 8
                                                          : kNamesInAListing));
    if (listed.empty()) break;
    std::vector<const JobIndex::Entry*> chosen;
    for (const JobIndex::Entry& entry : listed) {
      if (chosen.size() == wanted) break;
      position = entry.position;
      if (MayHaveState(entry, filter.state)) chosen.push_back(&entry);
    }
    std::vector<std::optional<JobRecord>> found(chosen.size());
    RETURN_IF_ERROR(ForEachInParallel(chosen.size(), kReadsAtOnce, Always,
                                      [&](size_t i, KeepGoing) -> absl::Status {
                                        ASSIGN_OR_RETURN(found[i],
                                                         Follow(*chosen[i]));
                                        return absl::OkStatus();
                                      }));
    for (std::optional<JobRecord>& record : found) {
      if (record &&
          (filter.state == kNoJob || record->job().state() == filter.state)) {
        records.push_back(*std::move(record));
      }
    }
  }
  return records;
}

absl::StatusOr<std::vector<JobRecord>> StoredRecords::All() {
  const absl::MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(const auto entries,
                   objects_.ListAll(absl::StrCat(kJobFolderName, "/")));
  std::map<JobKey, Versioned> now;
  std::vector<std::pair<const JobKey, Versioned>*> unread;
  for (const ObjectStore::Entry& entry : entries) {
    const auto parts =
        PartsOfKey(entry.key, {IsAnyName, IsTenantName, IsId, IsAnyName});
    if (parts.empty() || parts[3] != kRecordName) continue;
    const JobKey key = {*Tenant::Named(parts[1]), parts[2]};
    auto& slot = *now.try_emplace(key).first;
    if (const auto known = last_read_.find(key);
        known != last_read_.end() && known->second.version == entry.version) {
      slot.second = known->second;
    } else {
      unread.push_back(&slot);
    }
  }
  const auto read = [&](size_t i, KeepGoing) -> absl::Status {
    absl::StatusOr<Versioned> stored = Read(unread[i]->first);
    if (absl::IsNotFound(stored.status())) return absl::OkStatus();
    ASSIGN_OR_RETURN(unread[i]->second, std::move(stored));
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(ForEachInParallel(unread.size(), kReadsAtOnce, Always, read));
  last_read_ = std::move(now);
  std::vector<JobRecord> records;
  for (const auto& [key, stored] : last_read_) {
    if (stored.record.has_job()) {
      records.push_back(stored.record);  // Or it was just removed.
    }
  }
  return records;
}

absl::StatusOr<size_t> StoredRecords::CountQueued(const Tenant& tenant) const {
  ASSIGN_OR_RETURN(const auto keys,
                   MarkedJobs(objects_, absl::StrCat(kQueuedMark.folder,
                                                     tenant.name(), "/")));
  return keys.size();
}

absl::StatusOr<Backlog> StoredRecords::CountAll() const {
  ASSIGN_OR_RETURN(const auto queued, MarkedJobs(objects_, kQueuedMark.folder));
  ASSIGN_OR_RETURN(auto unfinished,
                   MarkedJobs(objects_, kUnfinishedMark.folder));
  unfinished.insert(queued.begin(), queued.end());
  return Backlog{queued.size(), unfinished.size()};
}

absl::StatusOr<std::vector<JobRecord>> StoredRecords::Mend() {
  ASSIGN_OR_RETURN(std::vector<JobRecord> records, All());
  RETURN_IF_ERROR(MendMarks(records));
  RETURN_IF_ERROR(MendIndex(records));
  return records;
}

absl::StatusOr<StoredRecords::Versioned> StoredRecords::Read(
    const JobKey& key) {
  absl::StatusOr<ObjectStore::Object> object = objects_.Get(RecordKey(key));
  if (absl::IsNotFound(object.status())) return key.NotFound();
  if (absl::IsDataLoss(object.status())) {
    return Versioned{stand_ins_.For(key, 0, object.status())};
  }
  RETURN_IF_ERROR(object.status());
  absl::StatusOr<JobRecord> record = ParseRecord(key, object->bytes);
  if (!record.ok()) {
    record = stand_ins_.For(key, absl::ToUnixNanos(object->modified),
                            record.status());
  }
  return Versioned{*std::move(record), std::move(object->version)};
}

absl::StatusOr<std::optional<JobRecord>> StoredRecords::Follow(
    const JobIndex::Entry& entry) {
  absl::StatusOr<JobRecord> record = Get({entry.tenant, entry.position.id});
  if (absl::IsNotFound(record.status())) return std::nullopt;
  RETURN_IF_ERROR(record.status());
  if (IsStandIn(*record)) {
    *record->mutable_job()->mutable_create_time() =
        google::protobuf::util::TimeUtil::NanosecondsToTimestamp(
            entry.position.create_nanos);
  }
  // A deleted job may have had the same id.
  if (PositionOf(*record) != entry.position) return std::nullopt;
  if (HasEnded(*record) && !entry.states.contains(record->job().state())) {
    index_.Add(entry.tenant, entry.position, record->job().state())
        .IgnoreError();
  }
  return *std::move(record);
}

void StoredRecords::SetMarks(const JobKey& key, v1::JobState before,
                             v1::JobState after) {
  for (const Mark& mark : {kQueuedMark, kUnfinishedMark}) {
    if (mark.is_due(before) != mark.is_due(after)) {
      SetMark(objects_, mark, key, after);
    }
  }
}

absl::Status StoredRecords::MendMarks(const std::vector<JobRecord>& records) {
  for (const Mark& mark : {kQueuedMark, kUnfinishedMark}) {
    ASSIGN_OR_RETURN(std::set<JobKey> wrong, MarkedJobs(objects_, mark.folder));
    for (const JobRecord& record : records) {
      if (mark.is_due(record.job().state()) &&
          wrong.erase(KeyOf(record)) == 0) {
        wrong.insert(KeyOf(record));
      }
    }
    for (const JobKey& key : wrong) {
      // Until the job has stood still for as long as it took to set its mark.
      for (std::optional<v1::JobState> marked;;) {
        const absl::StatusOr<JobRecord> now = Get(key);
        if (!now.ok() && !absl::IsNotFound(now.status())) return now.status();
        const v1::JobState state = now.ok() ? now->job().state() : kNoJob;
        if (std::exchange(marked, state) == state) break;
        SetMark(objects_, mark, key, state);
      }
    }
  }
  return absl::OkStatus();
}

absl::Status StoredRecords::MendIndex(const std::vector<JobRecord>& records) {
  std::map<JobKey, const JobRecord*> unlisted;
  for (const JobRecord& record : records) {
    if (!record.hidden()) unlisted[KeyOf(record)] = &record;
  }
  ASSIGN_OR_RETURN(const std::vector<JobIndex::Entry> entries, index_.All());
  for (const JobIndex::Entry& entry : entries) {
    const JobKey key = {entry.tenant, entry.position.id};
    const auto found = unlisted.find(key);
    bool has_job = found != unlisted.end() &&
                   PositionOf(*found->second) == entry.position &&
                   entry.states.contains(JobIndex::StateOf(*found->second));
    if (!has_job) {
      ASSIGN_OR_RETURN(const std::optional<JobRecord> job, Follow(entry));
      has_job = job.has_value();
    }
    if (has_job) {
      unlisted.erase(key);
    } else if (entry.modified < absl::Now() - kLongestAdd) {
      index_.Remove(entry);
    }
  }
  for (const auto& [key, record] : unlisted) {
    RETURN_IF_ERROR(index_.Add(key.tenant, PositionOf(*record),
                               JobIndex::StateOf(*record)));
  }
  return absl::OkStatus();
}

}  // namespace quantd
