#include "server/store/data_folder.h"

#include <fcntl.h>

#include <cerrno>
#include <filesystem>
#include <string>
#include <system_error>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "server/store/files.h"
#include "server/unique_fd.h"

namespace quantd {
namespace {

namespace fs = std::filesystem;

constexpr int kFormatVersion = 1;

absl::Status WriteMarker(const fs::path& marker) {
  const fs::path draft = absl::StrCat(marker.string(), ".new");
  const UniqueFd file(
      open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!file.valid()) return FileError(errno, draft);
  RETURN_IF_ERROR(
      WriteAt(file.get(), draft, 0, absl::StrCat(kFormatVersion, "\n")));
  return Publish(file.get(), draft, marker);
}

}  // namespace

absl::Status PrepareDataFolder(const fs::path& folder) {
  std::error_code error;
  if (fs::create_directories(folder, error)) {
    fs::permissions(folder, fs::perms::owner_all, error);
  }
  if (error) return FileError(error.value(), folder);

  const fs::path marker = folder / "format-version";
  const UniqueFd file(open(marker.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) {
    return errno == ENOENT ? WriteMarker(marker) : FileError(errno, marker);
  }
  ASSIGN_OR_RETURN(const std::string text, ReadAt(file.get(), marker, 0, 32));
  int version = 0;
  if (!absl::SimpleAtoi(text, &version) || version < 1) {
    return absl::FailedPreconditionError(
        absl::StrCat(marker.string(), " does not hold a version number"));
  }
  if (version > kFormatVersion) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the data folder ", folder.string(), " has format ", version,
        ", and this quantd reads up to format ", kFormatVersion,
        "; upgrade quantd or use another --data-dir"));
  }
  return absl::OkStatus();
}

}  // namespace quantd
