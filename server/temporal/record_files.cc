#include "server/temporal/record_files.h"

#include <cerrno>
#include <cstdio>
#include <fstream>
#include <optional>
#include <string>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "server/store/data_folder.h"
#include "server/store/files.h"

namespace quantd {
namespace {

namespace fs = std::filesystem;

constexpr char kQueuedFolderName[] = "queued";

bool IsQueued(const JobRecord& record) {
  return record.job().state() == v1::JOB_STATE_QUEUED;
}

// Of a path that ends in TENANT/ID.
JobKey KeyAt(const fs::path& path) {
  return {*Tenant::Named(path.parent_path().filename().native()),
          path.filename()};
}

// A fault of one file, unlike a lack of memory or of descriptors.
bool IsUnreadable(const absl::Status& status) {
  const int number = ErrorNumberOf(status);
  return absl::IsDataLoss(status) || number == EIO || number == EACCES ||
         number == EISDIR;
}

size_t CountNamed(const fs::path& folder,
                  std::initializer_list<NameTest> tests) {
  return ListNamed(folder, tests).value_or(std::vector<fs::path>()).size();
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
  const fs::path path = RecordPath(key);
  const absl::StatusOr<std::string> bytes = ReadFile(path);
  if (absl::IsNotFound(bytes.status())) return key.NotFound();
  absl::StatusOr<JobRecord> record =
      bytes.ok() ? ParseRecord(key, *bytes) : bytes.status();
  if (!IsUnreadable(record.status())) return record;
  const std::optional<StoredFile> folder = Stat(path.parent_path());
  if (!folder) return record;
  return stand_ins_.For(key, absl::ToUnixNanos(folder->last_use),
                        record.status());
}

absl::StatusOr<JobRecord> RecordFiles::Update(const JobKey& key,
                                              JobQueue::Change change) const {
  const absl::StatusOr<UniqueFd> lock =
      OpenLocked(RecordPath(key), /*create=*/false);
  if (absl::IsNotFound(lock.status())) return key.NotFound();
  ASSIGN_OR_RETURN(JobRecord record, Get(key));
  // Nobody writes a file that cannot be opened, and it must still be removable.
  if (!lock.ok() && !IsStandIn(record)) return lock.status();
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
  if (status.ok()) {
    MarkQueued(key, false);
    stand_ins_.Forget(key);
  }
  RemoveDraft(draft);
  return status;
}

absl::StatusOr<std::vector<JobRecord>> RecordFiles::OfTenant(
    const Tenant& tenant) const {
  ASSIGN_OR_RETURN(
      const std::vector<fs::path> folders,
      ListNamed(data_folder_ / kJobFolderName / tenant.name(), {IsId}));
  return GetEach(folders);
}

absl::StatusOr<std::vector<JobRecord>> RecordFiles::All() const {
  ASSIGN_OR_RETURN(
      const std::vector<fs::path> folders,
      ListNamed(data_folder_ / kJobFolderName, {IsTenantName, IsId}));
  return GetEach(folders);
}

absl::StatusOr<std::vector<JobRecord>> RecordFiles::GetEach(
    const std::vector<fs::path>& folders) const {
  std::vector<JobRecord> records;
  for (const fs::path& folder : folders) {
    absl::StatusOr<JobRecord> record = Get(KeyAt(folder));
    if (absl::IsNotFound(record.status())) continue;  // Just removed.
    ASSIGN_OR_RETURN(records.emplace_back(), std::move(record));
  }
  return records;
}

size_t RecordFiles::CountQueued(const Tenant& tenant) const {
  return CountNamed(data_folder_ / kQueuedFolderName / tenant.name(), {IsId});
}

size_t RecordFiles::CountQueued() const {
  return CountNamed(data_folder_ / kQueuedFolderName, {IsTenantName, IsId});
}

absl::Status RecordFiles::MendCounts() const {
  ASSIGN_OR_RETURN(
      const std::vector<fs::path> marks,
      ListNamed(data_folder_ / kQueuedFolderName, {IsTenantName, IsId}));
  for (const fs::path& mark : marks) {
    const JobKey key = KeyAt(mark);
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
