#include "server/temporal/record_files.h"

#include <cerrno>
#include <cstdio>
#include <fstream>
#include <string>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "server/store/data_folder.h"
#include "server/store/files.h"

namespace quantd {
namespace {

namespace fs = std::filesystem;

constexpr char kRecordName[] = "record";
constexpr char kQueuedFolderName[] = "queued";

bool IsQueued(const JobRecord& record) {
  return record.job().state() == v1::JOB_STATE_QUEUED;
}

absl::StatusOr<JobRecord> ReadRecord(const fs::path& path) {
  ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path));
  ASSIGN_OR_RETURN(JobRecord record, ParseRecord(bytes),
                   _.SetPrepend() << path.string() << ": ");
  return record;
}

absl::StatusOr<std::vector<JobRecord>> ReadRecords(const fs::path& folder,
                                                   int depth) {
  ASSIGN_OR_RETURN(const std::vector<fs::path> jobs,
                   ListAtDepth(folder, depth));
  std::vector<JobRecord> records;
  for (const fs::path& job : jobs) {
    absl::StatusOr<JobRecord> record = ReadRecord(job / kRecordName);
    if (absl::IsNotFound(record.status())) continue;  // Just removed.
    ASSIGN_OR_RETURN(records.emplace_back(), std::move(record));
  }
  return records;
}

size_t CountFiles(const fs::path& folder, int depth) {
  return ListAtDepth(folder, depth).value_or(std::vector<fs::path>()).size();
}

void RemoveDraft(const fs::path& draft) {
  std::error_code ignored;
  fs::remove_all(draft, ignored);
}

}  // namespace

absl::StatusOr<JobRecord> RecordFiles::Add(const JobRecord& record) const {
  const JobKey key = KeyOf(record);
  const fs::path folder = RecordPath(key).parent_path();
  ASSIGN_OR_RETURN(const fs::path draft, NewDraftPath(data_folder_));
  const absl::Cleanup discard = [&draft] { RemoveDraft(draft); };
  RETURN_IF_ERROR(CreateFolders(draft));
  RETURN_IF_ERROR(CreateFolders(folder.parent_path()));
  RETURN_IF_ERROR(ReplaceFile(data_folder_, draft / kRecordName,
                              record.SerializeAsString()));
  ASSIGN_OR_RETURN(const UniqueFd lock,
                   OpenLocked(draft / kRecordName, /*create=*/false));
  // Of all who add one key, only the first finds no folder in the way.
  if (std::rename(draft.c_str(), folder.c_str()) != 0) {
    if (errno == ENOTEMPTY || errno == EEXIST) return Get(key);
    return FileError(errno, folder);
  }
  MarkQueued(key, IsQueued(record));
  RETURN_IF_ERROR(SyncFolder(folder.parent_path()));
  return record;
}

absl::StatusOr<JobRecord> RecordFiles::Get(const JobKey& key) const {
  absl::StatusOr<JobRecord> record = ReadRecord(RecordPath(key));
  if (absl::IsNotFound(record.status())) return key.NotFound();
  return record;
}

absl::StatusOr<JobRecord> RecordFiles::Update(const JobKey& key,
                                              JobQueue::Change change) const {
  const absl::StatusOr<UniqueFd> lock =
      OpenLocked(RecordPath(key), /*create=*/false);
  if (absl::IsNotFound(lock.status())) return key.NotFound();
  RETURN_IF_ERROR(lock.status());
  ASSIGN_OR_RETURN(JobRecord record, Get(key));
  const bool changed = change(record);
  MarkQueued(key, IsQueued(record));  // Replacing the record ends the lock.
  if (!changed) return record;
  record.set_revision(record.revision() + 1);
  RETURN_IF_ERROR(
      ReplaceFile(data_folder_, RecordPath(key), record.SerializeAsString()));
  return record;
}

absl::Status RecordFiles::Remove(const JobRecord& record) const {
  const JobKey key = KeyOf(record);
  const fs::path folder = RecordPath(key).parent_path();
  ASSIGN_OR_RETURN(const fs::path draft, NewDraftPath(data_folder_));
  absl::Status status = key.NotFound();
  RETURN_IF_ERROR(Update(key, [&](const JobRecord& now) {
                    if (now.incarnation() != record.incarnation()) return false;
                    status = std::rename(folder.c_str(), draft.c_str()) == 0
                                 ? SyncFolder(folder.parent_path())
                                 : FileError(errno, folder);
                    return false;
                  }).status());
  if (status.ok()) MarkQueued(key, false);
  RemoveDraft(draft);
  return status;
}

absl::StatusOr<std::vector<JobRecord>> RecordFiles::OfTenant(
    const Tenant& tenant) const {
  return ReadRecords(data_folder_ / kJobFolderName / tenant.name(), 1);
}

absl::StatusOr<std::vector<JobRecord>> RecordFiles::All() const {
  return ReadRecords(data_folder_ / kJobFolderName, 2);
}

size_t RecordFiles::CountQueued(const Tenant& tenant) const {
  return CountFiles(data_folder_ / kQueuedFolderName / tenant.name(), 1);
}

size_t RecordFiles::CountQueued() const {
  return CountFiles(data_folder_ / kQueuedFolderName, 2);
}

absl::Status RecordFiles::MendCounts() const {
  ASSIGN_OR_RETURN(const std::vector<fs::path> marks,
                   ListAtDepth(data_folder_ / kQueuedFolderName, 2));
  for (const fs::path& mark : marks) {
    ASSIGN_OR_RETURN(const Tenant tenant,
                     Tenant::Named(mark.parent_path().filename().string()));
    const JobKey key = {tenant, mark.filename()};
    if (absl::IsNotFound(
            Update(key, [](JobRecord&) { return false; }).status())) {
      MarkQueued(key, false);
    }
  }
  return absl::OkStatus();
}

fs::path RecordFiles::RecordPath(const JobKey& key) const {
  return data_folder_ / kJobFolderName / key.tenant.name() / key.id /
         kRecordName;
}

void RecordFiles::MarkQueued(const JobKey& key, bool queued) const {
  const fs::path mark =
      data_folder_ / kQueuedFolderName / key.tenant.name() / key.id;
  if (queued) {
    CreateFolders(mark.parent_path()).IgnoreError();
    std::ofstream(mark).close();
  } else {
    std::remove(mark.c_str());
  }
}

}  // namespace quantd
