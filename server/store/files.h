// File operations of the data folder, with errors as statuses.
#ifndef QUANTD_SERVER_STORE_FILES_H_
#define QUANTD_SERVER_STORE_FILES_H_

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/store/names.h"
#include "server/unique_fd.h"

namespace quantd {

// A full disk, a quota or a limit on the size of files.
bool IsOutOfSpace(int error_number);

// ResourceExhausted for those. Anything else is Internal: a missing or
// forbidden file here is the server's fault, and never the caller's.
absl::Status FileError(int error_number, const std::filesystem::path& path);

// What FileError was given, or 0.
int ErrorNumberOf(const absl::Status& status);

absl::Status CreateFolders(const std::filesystem::path& path);

// A folder that does not exist is empty.
absl::StatusOr<std::vector<std::filesystem::path>> ListFolder(
    const std::filesystem::path& folder);

// The paths below a folder that have one name for each test, and pass them.
absl::StatusOr<std::vector<std::filesystem::path>> ListNamed(
    const std::filesystem::path& folder, std::initializer_list<NameTest> tests);

// Whether the path still names the open file.
bool IsFileAt(int file, const std::filesystem::path& path);

// Opens a file for writing, and locks it until it is closed. NotFound if it is
// absent and `create` is false.
absl::StatusOr<UniqueFd> OpenLocked(const std::filesystem::path& path,
                                    bool create);

// Here `path` only names the open file in errors.
absl::Status WriteAt(int file, const std::filesystem::path& path,
                     uint64_t offset, std::string_view bytes);

// Gives fewer than `length` bytes only at the end of the file.
absl::StatusOr<std::string> ReadAt(int file, const std::filesystem::path& path,
                                   uint64_t offset, size_t length);

// NotFound if the file is absent.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path);

// Makes the folder's entries outlast a power cut.
absl::Status SyncFolder(const std::filesystem::path& folder);

// kFail gives the error number EEXIST.
enum class IfExists { kReplace, kFail };

// Flushes the open file at `from` and renames it, so that even after a power
// cut `to` is whole.
absl::Status Publish(int file, const std::filesystem::path& from,
                     const std::filesystem::path& to,
                     IfExists if_exists = IfExists::kReplace);

struct StoredFile {
  std::filesystem::path path;
  uint64_t size = 0;
  absl::Time last_use;  // Its modification time.
};

// Empty if the file is gone.
std::optional<StoredFile> Stat(const std::filesystem::path& path);

// These two exclude each other: once MarkUsed has returned true, the file stays
// until a cutoff is later than that call. The second gives the bytes removed,
// and spares a file that is locked.
bool MarkUsed(const std::filesystem::path& path);
uint64_t RemoveIfUnusedSince(const std::filesystem::path& path,
                             absl::Time cutoff);

// An unused path, for something to be renamed into place. What a crash leaves
// in DraftsFolder is collected as garbage.
absl::StatusOr<std::filesystem::path> NewDraftPath(
    const std::filesystem::path& data_folder);
std::filesystem::path DraftsFolder(const std::filesystem::path& data_folder);

// A file, or the folder of a job. The folder stays if it holds anything else.
void RemoveDraft(const std::filesystem::path& draft);

// Readers see the old content or the new one. The file's folder must exist.
absl::Status ReplaceFile(const std::filesystem::path& data_folder,
                         const std::filesystem::path& path,
                         std::string_view bytes,
                         IfExists if_exists = IfExists::kReplace);

}  // namespace quantd

#endif  // QUANTD_SERVER_STORE_FILES_H_
