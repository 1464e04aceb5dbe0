#include "client/cpp/output.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <random>
#include <ranges>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "client/cpp/data/errors.h"
#include "client/cpp/data/text.h"

namespace quantd {

namespace fs = std::filesystem;

namespace {

fs::path DraftBeside(const fs::path& path) {
  return path.parent_path() /
         absl::StrCat(".quantctl-", std::random_device()(), ".part");
}

}  // namespace

absl::StatusOr<std::unique_ptr<OutputFile>> OutputFile::Create(
    const fs::path& path) {
  const auto refuse = [&](const char* why) {
    return BadInput("cannot write ", path.string(), ": ", why);
  };
  struct stat info{};
  const bool exists = stat(path.c_str(), &info) == 0;
  if (!exists && errno != ENOENT) return refuse(std::strerror(errno));
  if (!path.has_filename() || (exists && !S_ISREG(info.st_mode))) {
    return refuse("expected the path of a regular file");
  }
  fs::path draft = DraftBeside(path);
  const int descriptor =
      open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0) return refuse(std::strerror(errno));
  return std::unique_ptr<OutputFile>(
      new OutputFile(path, std::move(draft), descriptor));
}

OutputFile::OutputFile(fs::path path, fs::path draft, int descriptor)
    : path_(std::move(path)),
      draft_(std::move(draft)),
      file_(descriptor, 0, path_.string()) {}

OutputFile::~OutputFile() { unlink(draft_.c_str()); }

absl::Status OutputFile::Commit() {
  RETURN_IF_ERROR(file_.Sync());
  if (std::rename(draft_.c_str(), path_.c_str()) == 0) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot write " + path_.string());
}

OutputSet::~OutputSet() {
  files_.clear();
  for (const fs::path& folder : std::views::reverse(new_folders_)) {
    rmdir(folder.c_str());
  }
}

absl::Status OutputSet::AddFolder(const fs::path& folder) {
  for (const fs::path& missing : MissingFolders(folder)) {
    if (mkdir(missing.c_str(), 0777) == 0) {
      new_folders_.push_back(missing);
    } else if (errno != EEXIST) {
      return absl::ErrnoToStatus(errno, "cannot make " + missing.string());
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<OutputFile*> OutputSet::AddFile(const fs::path& path) {
  ASSIGN_OR_RETURN(std::unique_ptr<OutputFile> file, OutputFile::Create(path));
  paths_.insert(path);
  return files_.emplace_back(std::move(file)).get();
}

absl::Status OutputSet::AddText(std::string_view text, const fs::path& path) {
  ASSIGN_OR_RETURN(OutputFile* const file, AddFile(path));
  return file->Append(text);
}

absl::Status OutputSet::AddBlob(const Client& client, const v1::Blob& blob,
                                const fs::path& path) {
  ASSIGN_OR_RETURN(OutputFile* const file, AddFile(path));
  return client.Download(blob, [&](auto chunk) { return file->Append(chunk); });
}

absl::Status OutputSet::AddModel(const Client& client, const v1::Model& model,
                                 const fs::path& path) {
  for (const auto& [location, blob] : model.external_data()) {
    RETURN_IF_ERROR(CheckPlainName(location));
    // They are named by their content, so that models can share them.
    const fs::path side_file = path.parent_path() / location;
    if (paths_.contains(side_file)) continue;
    RETURN_IF_ERROR(AddBlob(client, blob, side_file));
  }
  return AddBlob(client, model.onnx(), path);
}

absl::Status OutputSet::AddModels(const Client& client,
                                  const v1::Folder& folder, fs::path path) {
  if (!path.has_filename()) path = path.parent_path();
  if (!MissingFolders(path).empty()) {
    RETURN_IF_ERROR(AddFolder(path.parent_path()));
    path = drafts_[path] = DraftBeside(path);
  }
  std::map<std::pair<bool, std::string>, const v1::Blob*> models_last;
  for (const auto& [name, blob] : folder.files()) {
    models_last[{name.ends_with(".onnx"), name}] = &blob;
  }
  for (const auto& [key, blob] : models_last) {
    const auto& [is_model, name] = key;
    // A side file may be hidden, but no path may lead out of the folder.
    for (const std::string_view step : absl::StrSplit(name, '/')) {
      RETURN_IF_ERROR(
          CheckPlainName(std::string(absl::StripPrefix(step, "."))));
    }
    RETURN_IF_ERROR(AddFolder((path / name).parent_path()));
    RETURN_IF_ERROR(AddBlob(client, *blob, path / name));
    if (is_model) old_models_.push_back(path / name);
  }
  return absl::OkStatus();
}

absl::Status OutputSet::Commit() {
  for (const auto& file : files_) RETURN_IF_ERROR(file->Sync());
  // First, so that a stale file is never seen beside new ones.
  for (const fs::path& path : stale_) {
    if (paths_.contains(path) || unlink(path.c_str()) == 0) continue;
    if (errno == ENOENT || errno == ENAMETOOLONG || errno == EISDIR) continue;
    return absl::ErrnoToStatus(errno, "cannot remove " + path.string());
  }
  for (const fs::path& path : old_models_) unlink(path.c_str());
  for (const auto& file : files_) RETURN_IF_ERROR(file->Commit());
  for (const auto& [folder, draft] : drafts_) {
    if (std::rename(draft.c_str(), folder.c_str()) == 0) continue;
    return absl::ErrnoToStatus(
        errno,
        absl::StrCat("cannot move ", draft.string(), " to ", folder.string()));
  }
  new_folders_.clear();
  return absl::OkStatus();
}

absl::Status CheckPlainName(const std::string& name) {
  if (!name.empty() && !name.starts_with('.') &&
      name.find('/') == std::string::npos && Printable(name) == name) {
    return absl::OkStatus();
  }
  return absl::InternalError(
      absl::StrCat("the server's file ", Quoted(name), " is no plain name"));
}

std::vector<fs::path> MissingFolders(fs::path folder) {
  std::vector<fs::path> missing;
  std::error_code error;
  for (; folder.has_relative_path() &&
         !fs::exists(fs::symlink_status(folder, error));
       folder = folder.parent_path()) {
    missing.insert(missing.begin(), folder);
  }
  return missing;
}

}  // namespace quantd
