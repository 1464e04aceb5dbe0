#include "client/cli/used_paths.h"

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <system_error>

#include "absl/status/status_macros.h"
#include "client/cpp/data/errors.h"
#include "client/cpp/output.h"

namespace quantd {
namespace {

namespace fs = std::filesystem;

// Also for files that do not exist yet.
bool IsSameFile(const fs::path& left, const fs::path& right) {
  std::error_code error;
  return fs::equivalent(left, right, error) ||
         (left.filename() == right.filename() &&
          fs::equivalent(left.parent_path() / ".", right.parent_path() / ".",
                         error));
}

}  // namespace

void UsedPaths::AddInputs(std::initializer_list<fs::path> paths) {
  for (const fs::path& path : paths) {
    if (!path.empty()) paths_.push_back(path);
  }
}

void UsedPaths::AddInput(const LocalModel& model) {
  paths_.push_back(model.path);
  for (const auto& [location, path] : model.external_files) {
    paths_.push_back(path);
  }
}

absl::Status UsedPaths::AddOutputs(std::initializer_list<fs::path> paths) {
  for (const fs::path& path : paths) {
    if (path.empty()) continue;
    RETURN_IF_ERROR(OutputFile::Create(path).status());
    RETURN_IF_ERROR(CheckUnused(path));
    paths_.push_back(path);
  }
  return absl::OkStatus();
}

absl::Status UsedPaths::CheckOutputFolder(const fs::path& folder,
                                          NameFamily family) const {
  if (folder.empty()) return absl::OkStatus();
  const std::vector<fs::path> missing = MissingFolders(folder);
  const fs::path nearest = missing.empty() ? folder : missing[0].parent_path();
  if (access((nearest / ".").c_str(), W_OK | X_OK) != 0) {
    return BadInput("cannot write in ", folder.string(), ": ",
                    std::strerror(errno));
  }
  for (const fs::path& path : missing) RETURN_IF_ERROR(CheckUnused(path));
  for (const fs::path& path : ListFamily(folder, family)) {
    RETURN_IF_ERROR(OutputFile::Create(path).status());
    RETURN_IF_ERROR(CheckUnused(path));
  }
  for (const fs::path& path : paths_) {
    if (!family(path.filename().native())) continue;
    RETURN_IF_ERROR(CheckUnused(folder / path.filename()));
  }
  return absl::OkStatus();
}

absl::Status UsedPaths::CheckUnused(const fs::path& output) const {
  for (const fs::path& other : paths_) {
    if (!IsSameFile(output, other)) continue;
    return BadInput("cannot write ", output.string(), ": that would overwrite ",
                    other.string(), ", which this command also uses");
  }
  return absl::OkStatus();
}

std::vector<fs::path> ListFamily(const fs::path& folder, NameFamily family) {
  std::vector<fs::path> files;
  std::error_code absent;
  for (const fs::path& path : fs::directory_iterator(folder, absent)) {
    if (family(path.filename().native())) files.push_back(path);
  }
  return files;
}

}  // namespace quantd
