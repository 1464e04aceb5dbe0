#ifndef QUANTD_ENGINE_ONNX_FOLDER_H_
#define QUANTD_ENGINE_ONNX_FOLDER_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/base/host.h"
#include "quantd/v1/data.pb.h"

namespace quantd {

// One ONNX file of a folder.
struct FolderModel {
  // Its name without ".onnx".
  std::string stem() const;

  v1::Model model;                      // Named by its path.
  std::vector<std::string> side_files;  // By their paths.
};

// In the order of their names. Refuses a folder without one, and a path that
// could lead out of the folder.
absl::StatusOr<std::vector<FolderModel>> ListModels(
    const v1::Folder& folder, const BlobOpener& open_blob);

// What messages call the folder.
std::string NameOf(const v1::Folder& folder);

}  // namespace quantd

#endif  // QUANTD_ENGINE_ONNX_FOLDER_H_
