#include "server/store/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/random_name.h"
#include "server/errors.h"

namespace quantd {

namespace fs = std::filesystem;

namespace {

constexpr std::string_view kErrorNumberPayload = "quantd/errno";

absl::Status OpenError(int error_number, const fs::path& path) {
  const absl::Status error = FileError(error_number, path);
  return error_number == ENOENT || error_number == ENOTDIR
             ? absl::NotFoundError(error.message())
             : error;
}

bool FlushFolder(const UniqueFd& folder) {
  // Some network file systems have no such operation, and need none.
  return fsync(folder.get()) == 0 || errno == EINVAL;
}

bool MoveFile(const fs::path& from, const fs::path& to, IfExists if_exists) {
  if (if_exists == IfExists::kReplace) {
    return std::rename(from.c_str(), to.c_str()) == 0;
  }
  if (renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(),
                RENAME_NOREPLACE) == 0) {
    return true;
  }
  // NFS lacks that flag, as other file systems lack links.
  return (errno == EINVAL || errno == ENOSYS) &&
         link(from.c_str(), to.c_str()) == 0 && unlink(from.c_str()) == 0;
}

// False if the file was removed before the lock was had.
bool LockExisting(const UniqueFd& file, int operation, struct stat& info) {
  return file.valid() &&
         TEMP_FAILURE_RETRY(flock(file.get(), operation)) == 0 &&
         fstat(file.get(), &info) == 0 && info.st_nlink > 0;
}

}  // namespace

bool IsOutOfSpace(int error_number) {
  return error_number == ENOSPC || error_number == EDQUOT ||
         error_number == EFBIG;
}

absl::Status FileError(int error_number, const fs::path& path) {
  const std::string message =
      absl::StrCat("the server cannot use ", path.string(), ": ",
                   std::generic_category().message(error_number));
  absl::Status error =
      IsOutOfSpace(error_number)
          ? WithReason(kDiskFull, absl::ResourceExhaustedError(message))
          : absl::InternalError(message);
  error.SetPayload(kErrorNumberPayload, absl::Cord(absl::StrCat(error_number)));
  return error;
}

int ErrorNumberOf(const absl::Status& status) {
  const auto text = status.GetPayload(kErrorNumberPayload);
  int number = 0;
  return text && absl::SimpleAtoi(std::string(*text), &number) ? number : 0;
}

absl::Status CreateFolders(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  return error ? FileError(error.value(), path) : absl::OkStatus();
}

absl::StatusOr<std::vector<fs::path>> ListFolder(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error);
       !error && entry != fs::directory_iterator(); entry.increment(error)) {
    entries.push_back(entry->path());
  }
  if (error && error.value() != ENOENT && error.value() != ENOTDIR) {
    return FileError(error.value(), folder);
  }
  return entries;
}

absl::StatusOr<std::vector<fs::path>> ListNamed(
    const fs::path& folder, std::initializer_list<NameTest> tests) {
  std::vector<fs::path> found = {folder};
  for (const NameTest passes : tests) {
    for (const fs::path& parent : std::exchange(found, {})) {
      ASSIGN_OR_RETURN(std::vector<fs::path> entries, ListFolder(parent));
      for (fs::path& entry : entries) {
        if (passes(entry.filename().native())) {
          found.push_back(std::move(entry));
        }
      }
    }
  }
  return found;
}

bool IsFileAt(int file, const fs::path& path) {
  struct stat opened{};
  struct stat named{};
  return fstat(file, &opened) == 0 && stat(path.c_str(), &named) == 0 &&
         named.st_ino == opened.st_ino;
}

absl::StatusOr<UniqueFd> OpenLocked(const fs::path& path, bool create) {
  while (true) {
    UniqueFd file(
        open(path.c_str(), O_RDWR | O_CLOEXEC | (create ? O_CREAT : 0), 0666));
    if (!file.valid() && !create) return OpenError(errno, path);
    struct stat locked{};
    if (!file.valid() || TEMP_FAILURE_RETRY(flock(file.get(), LOCK_EX)) != 0 ||
        fstat(file.get(), &locked) != 0) {
      return FileError(errno, path);
    }
    // The lock's last holder may have moved, replaced or removed the file.
    if (IsFileAt(file.get(), path)) return file;
  }
}

absl::Status WriteAt(int file, const fs::path& path, uint64_t offset,
                     std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written =
        TEMP_FAILURE_RETRY(pwrite(file, bytes.data(), bytes.size(), offset));
    if (written < 0) return FileError(errno, path);
    bytes.remove_prefix(written);
    offset += written;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadAt(int file, const fs::path& path,
                                   uint64_t offset, size_t length) {
  std::string bytes(length, '\0');
  size_t filled = 0;
  while (filled < length) {
    const ssize_t count = TEMP_FAILURE_RETRY(
        pread(file, &bytes[filled], length - filled, offset + filled));
    if (count < 0) return FileError(errno, path);
    if (count == 0) break;
    filled += count;
  }
  bytes.resize(filled);
  return bytes;
}

absl::StatusOr<std::string> ReadFile(const fs::path& path) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat info{};
  if (!file.valid() || fstat(file.get(), &info) != 0) {
    return OpenError(errno, path);
  }
  return ReadAt(file.get(), path, 0, info.st_size);
}

absl::Status SyncFolder(const fs::path& folder) {
  const UniqueFd file(open(folder.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid() || !FlushFolder(file)) return FileError(errno, folder);
  return absl::OkStatus();
}

absl::Status Publish(int file, const fs::path& from, const fs::path& to,
                     IfExists if_exists) {
  if (fdatasync(file) != 0) return FileError(errno, from);
  // Opened first, since the folder may move once the file is in place.
  const UniqueFd folder(open(to.parent_path().c_str(), O_RDONLY | O_CLOEXEC));
  if (!folder.valid() || !MoveFile(from, to, if_exists) ||
      !FlushFolder(folder)) {
    return FileError(errno, to);
  }
  return absl::OkStatus();
}

std::optional<StoredFile> Stat(const fs::path& path) {
  struct stat info{};
  if (stat(path.c_str(), &info) != 0) return std::nullopt;
  return StoredFile{path, static_cast<uint64_t>(info.st_size),
                    absl::TimeFromTimespec(info.st_mtim)};
}

bool MarkUsed(const fs::path& path) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat info{};
  if (!LockExisting(file, LOCK_SH, info)) return false;
  futimens(file.get(), nullptr);  // Where this fails, so would a removal.
  return true;
}

uint64_t RemoveIfUnusedSince(const fs::path& path, absl::Time cutoff) {
  const UniqueFd file(open(path.c_str(), O_RDWR | O_CLOEXEC));
  struct stat info{};
  const bool removed = LockExisting(file, LOCK_EX | LOCK_NB, info) &&
                       absl::TimeFromTimespec(info.st_mtim) < cutoff &&
                       unlink(path.c_str()) == 0;
  return removed ? info.st_size : 0;
}

fs::path DraftsFolder(const fs::path& data_folder) {
  return data_folder / "drafts";
}

absl::StatusOr<fs::path> NewDraftPath(const fs::path& data_folder) {
  RETURN_IF_ERROR(CreateFolders(DraftsFolder(data_folder)));
  return DraftsFolder(data_folder) / RandomName();
}

void RemoveDraft(const fs::path& draft) {
  std::error_code ignored;
  if (fs::is_directory(fs::symlink_status(draft, ignored))) {
    fs::remove(draft / kRecordName, ignored);
  }
  fs::remove(draft, ignored);
}

absl::Status ReplaceFile(const fs::path& data_folder, const fs::path& path,
                         std::string_view bytes, IfExists if_exists) {
  ASSIGN_OR_RETURN(const fs::path draft, NewDraftPath(data_folder));
  const UniqueFd file(
      open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file.valid()) return FileError(errno, draft);
  absl::Status status = WriteAt(file.get(), draft, 0, bytes);
  if (status.ok()) status = Publish(file.get(), draft, path, if_exists);
  if (!status.ok()) unlink(draft.c_str());
  return status;
}

}  // namespace quantd
