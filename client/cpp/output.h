#ifndef QUANTD_CLIENT_CPP_OUTPUT_H_
#define QUANTD_CLIENT_CPP_OUTPUT_H_

#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/cpp/client.h"
#include "client/cpp/data/file.h"
#include "quantd/v1/data.pb.h"

namespace quantd {

// A file that appears whole, on Commit, or not at all. A link at the path is
// replaced, not followed.
class OutputFile {
 public:
  // A path that cannot be written is InvalidArgument.
  static absl::StatusOr<std::unique_ptr<OutputFile>> Create(
      const std::filesystem::path& path);

  ~OutputFile();

  absl::Status Append(std::string_view bytes) { return file_.Append(bytes); }
  absl::Status Sync() { return file_.Sync(); }
  absl::Status Commit();

 private:
  OutputFile(std::filesystem::path path, std::filesystem::path draft,
             int descriptor);

  std::filesystem::path path_;
  std::filesystem::path draft_;
  File file_;
};

// Files that appear on Commit, in the order added, once all are complete.
class OutputSet {
 public:
  OutputSet() = default;
  OutputSet(const OutputSet&) = delete;
  OutputSet& operator=(const OutputSet&) = delete;
  ~OutputSet();

  // Makes a folder and its parents. They go again unless Commit is called.
  absl::Status AddFolder(const std::filesystem::path& folder);

  absl::Status AddText(std::string_view text,
                       const std::filesystem::path& path);
  absl::Status AddBlob(const Client& client, const v1::Blob& blob,
                       const std::filesystem::path& path);
  // Side files go to the same folder. They come first, so that the model never
  // names a file that is missing.
  absl::Status AddModel(const Client& client, const v1::Model& model,
                        const std::filesystem::path& path);

  // A new folder appears at once. In one that exists, other files stay, and the
  // old models go first, so that none is ever seen with another's weights.
  absl::Status AddModels(const Client& client, const v1::Folder& folder,
                         std::filesystem::path path);

  // Has Commit remove the file, unless the set holds a new one.
  void RemoveIfStale(const std::filesystem::path& path) { stale_.insert(path); }

  absl::Status Commit();

 private:
  absl::StatusOr<OutputFile*> AddFile(const std::filesystem::path& path);

  std::vector<std::unique_ptr<OutputFile>> files_;
  std::set<std::filesystem::path> paths_;
  std::set<std::filesystem::path> stale_;
  std::vector<std::filesystem::path> new_folders_;
  std::vector<std::filesystem::path> old_models_;
  std::map<std::filesystem::path, std::filesystem::path> drafts_;  // By folder.
};

// Fails unless a name that the server chose can only mean a file in a folder.
absl::Status CheckPlainName(const std::string& name);

// Those of a folder and its parents that do not exist, the outermost first.
std::vector<std::filesystem::path> MissingFolders(std::filesystem::path folder);

}  // namespace quantd

#endif  // QUANTD_CLIENT_CPP_OUTPUT_H_
