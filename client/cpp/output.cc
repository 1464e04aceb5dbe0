#include "client/cpp/output.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "client/cpp/data/errors.h"
#include "client/cpp/data/text.h"

namespace quantd {
namespace {

namespace fs = std::filesystem;

bool IsPlainFileName(const std::string& name) {
  return !name.empty() && !name.starts_with('.') &&
         name.find('/') == std::string::npos && Printable(name) == name;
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
  fs::path draft = path.parent_path() /
                   absl::StrCat(".quantctl-", std::random_device()(), ".part");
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

absl::Status SaveModel(const Client& client, const v1::Model& model,
                       const fs::path& path) {
  std::vector<std::unique_ptr<OutputFile>> files;
  const auto download = [&](const v1::Blob& blob,
                            const fs::path& target) -> absl::Status {
    ASSIGN_OR_RETURN(files.emplace_back(), OutputFile::Create(target));
    return client.Download(
        blob, [&](auto chunk) { return files.back()->Append(chunk); });
  };
  for (const auto& [location, blob] : model.external_data()) {
    if (!IsPlainFileName(location)) {
      return absl::InternalError(absl::StrCat(
          "the server's side file ", Quoted(location), " is no plain name"));
    }
    RETURN_IF_ERROR(download(blob, path.parent_path() / location));
  }
  RETURN_IF_ERROR(download(model.onnx(), path));
  for (const auto& file : files) RETURN_IF_ERROR(file->Commit());
  return absl::OkStatus();
}

}  // namespace quantd
