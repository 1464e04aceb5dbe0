// A folder of models on this machine, and the samples for it.
#ifndef QUANTD_CLIENT_CPP_DATA_LOCAL_FOLDER_H_
#define QUANTD_CLIENT_CPP_DATA_LOCAL_FOLDER_H_

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/data/dataset.h"
#include "client/cpp/data/onnx_reader.h"

namespace quantd {

struct LocalFolder {
  std::filesystem::path path;
  // By their paths within the folder.
  std::map<std::string, std::filesystem::path> files;
  std::vector<LocalModel> models;  // Those at its top.
  // What was left out, for the user to check.
  std::vector<std::string> notes;
};

// Leaves out hidden files, other frameworks' copies of the weights, and
// whatever is at or under one of `others`. Errors name the file.
absl::StatusOr<LocalFolder> ReadLocalFolder(
    const std::filesystem::path& path,
    std::span<const std::filesystem::path> others = {});

// The samples of one model of a folder.
struct FolderSamples {
  std::string model;  // As in v1::Batch.
  Dataset dataset;    // Its batches have the names of their arrays.
};

// Reads what the folder's first model takes, or a folder with a subfolder for
// each model. Token ids stay as they are, for the server to cut.
absl::StatusOr<std::vector<FolderSamples>> ReadFolderSamples(
    const std::filesystem::path& path, const LocalFolder& folder,
    const DatasetOptions& options = {});

}  // namespace quantd

#endif  // QUANTD_CLIENT_CPP_DATA_LOCAL_FOLDER_H_
