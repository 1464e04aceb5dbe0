#ifndef QUANTD_CLIENT_CPP_DATA_DATASET_H_
#define QUANTD_CLIENT_CPP_DATA_DATASET_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/data/array.h"
#include "client/cpp/data/onnx_reader.h"
#include "client/cpp/data/preprocess.h"

namespace quantd {

struct SpooledBatch {
  std::string name;                  // For messages: the file, and where in it.
  std::vector<SpooledArray> inputs;  // In the order of the model's inputs.
  std::vector<int64_t> labels;       // Empty, or one for each sample.
  std::vector<std::string> names;    // Of the inputs, for a folder of models.
};

// Batches that fit a model's inputs, staged on disk.
struct Dataset {
  std::shared_ptr<File> spool;
  std::vector<SpooledBatch> batches;
  bool from_images = false;
  // What was ignored or assumed, for the user to check.
  std::vector<std::string> notes;
};

struct DatasetOptions {
  ImageOptions images;
  // Wins over class subfolders.
  std::optional<std::filesystem::path> labels;
  bool label_by_subfolder = true;
};

// Reads a file or a folder in any format of docs/reference/data.md. A fault in
// the data is InvalidArgument and names the file.
absl::StatusOr<Dataset> ReadDataset(const std::filesystem::path& path,
                                    std::span<const ModelInput> inputs,
                                    const DatasetOptions& options = {});

// The same for arrays that are to stay as they are, each file a batch. One that
// has no name gets an empty one.
absl::StatusOr<Dataset> ReadArrays(const std::filesystem::path& path);

}  // namespace quantd

#endif  // QUANTD_CLIENT_CPP_DATA_DATASET_H_
