#include "server/store/data_folder.h"

#include <fcntl.h>
#include <sys/file.h>

#include <cerrno>
#include <optional>
#include <string>
#include <system_error>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "server/store/files.h"

namespace quantd {
namespace {

namespace fs = std::filesystem;

// Covers all in the folder: the layout, the database's tables and the records.
constexpr int kFormatVersion = 1;

absl::Status Refuse(const fs::path& folder, std::string_view why) {
  return absl::FailedPreconditionError(
      absl::StrCat("the data folder ", folder.string(), " ", why));
}

// Something that a folder which is new to quantd would not hold. Volumes come
// with lost+found or hidden entries, and the mark is written as a draft.
absl::StatusOr<std::optional<fs::path>> FindStranger(const fs::path& folder) {
  ASSIGN_OR_RETURN(const std::vector<fs::path> entries, ListFolder(folder));
  for (const fs::path& entry : entries) {
    const std::string name = entry.filename();
    if (name == "lost+found" || name.starts_with('.')) continue;
    std::error_code error;
    if (entry != DraftsFolder(folder) || !fs::is_directory(entry, error)) {
      return entry;
    }
    ASSIGN_OR_RETURN(const std::vector<fs::path> drafts, ListFolder(entry));
    for (const fs::path& draft : drafts) {
      if (!IsId(draft.filename().native())) return draft;
    }
  }
  return std::nullopt;
}

absl::Status CheckFormat(const fs::path& folder) {
  // Before the mark is read, since another node may be making the folder.
  const absl::StatusOr<std::optional<fs::path>> stranger = FindStranger(folder);
  const fs::path marker = folder / "format-version";
  const absl::StatusOr<std::string> text = ReadFile(marker);
  if (absl::IsNotFound(text.status())) {
    RETURN_IF_ERROR(stranger.status());
    if (stranger->has_value()) {
      return Refuse(
          folder, absl::StrCat("is not quantd's: it holds ",
                               (*stranger)->lexically_relative(folder).string(),
                               " and no format-version; give --data-dir a new "
                               "or empty folder"));
    }
    return ReplaceFile(folder, marker, absl::StrCat(kFormatVersion, "\n"));
  }
  RETURN_IF_ERROR(text.status());
  int version = 0;
  if (!absl::SimpleAtoi(*text, &version) || version < 1) {
    return absl::FailedPreconditionError(
        absl::StrCat(marker.string(), " does not hold a version number"));
  }
  if (version <= kFormatVersion) return absl::OkStatus();
  return Refuse(
      folder,
      absl::StrCat("has format ", version,
                   ", and this quantd reads up to format ", kFormatVersion,
                   "; upgrade quantd or use another --data-dir"));
}

// Each use would take the blobs of another's jobs for garbage.
absl::Status CheckUse(const fs::path& folder, FolderUse use) {
  std::error_code error;
  const bool has_database = fs::exists(folder / kJobDatabaseName, error);
  const bool has_records = fs::exists(folder / kJobFolderName, error);
  if (use == FolderUse::kCache && (has_database || has_records)) {
    return Refuse(folder,
                  "holds jobs, so it cannot be the cache of --store; copy it "
                  "there with --copy-to, and use another --data-dir");
  }
  if (use == FolderUse::kCluster && has_database) {
    return Refuse(
        folder,
        "belongs to a server without --temporal; use another --data-dir");
  }
  if (use == FolderUse::kOneServer && has_records) {
    return Refuse(
        folder, "belongs to a cluster; give --temporal or another --data-dir");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<UniqueFd> OpenDataFolder(const fs::path& folder, FolderUse use) {
  std::error_code error;
  if (use == FolderUse::kSource &&
      !fs::exists(folder / "format-version", error)) {
    return Refuse(folder, "does not exist, or is not quantd's");
  }
  if (fs::create_directories(folder, error)) {
    fs::permissions(folder, fs::perms::owner_all, error);
  }
  if (error) return FileError(error.value(), folder);
  RETURN_IF_ERROR(CheckFormat(folder));

  RETURN_IF_ERROR(CheckUse(folder, use));
  const bool cluster = use == FolderUse::kCluster;
  const fs::path path = folder / "lock";
  UniqueFd lock(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (!lock.valid()) return FileError(errno, path);
  if (flock(lock.get(), (cluster ? LOCK_SH : LOCK_EX) | LOCK_NB) != 0) {
    return errno == EWOULDBLOCK ? Refuse(folder, "is in use by another quantd")
                                : FileError(errno, path);
  }
  if (cluster) {
    RETURN_IF_ERROR(CreateFolders(folder / kJobFolderName));
  }
  return lock;
}

}  // namespace quantd
