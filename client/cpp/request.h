#ifndef QUANTD_CLIENT_CPP_REQUEST_H_
#define QUANTD_CLIENT_CPP_REQUEST_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <variant>

#include "absl/status/statusor.h"
#include "client/cpp/data/dataset.h"
#include "client/cpp/data/file.h"
#include "client/cpp/data/local_folder.h"
#include "client/cpp/data/onnx_reader.h"
#include "quantd/v1/tasks.pb.h"

namespace quantd {

struct FileRange {
  // A model may have more side files than a process can keep open.
  std::variant<std::filesystem::path, std::shared_ptr<File>> file;
  uint64_t offset = 0;
  uint64_t size = 0;

  absl::StatusOr<std::shared_ptr<File>> Open() const;
};

// Where the bytes of blobs are on this machine, by SHA-256.
using LocalBlobs = std::map<std::string, FileRange>;

// Each of these hashes a part of a request, which then names its blobs by
// digest, and adds those to `blobs`.

absl::StatusOr<v1::Model> AddModel(const LocalModel& model, LocalBlobs& blobs);

// Neighbouring tensors share a blob, so that many small samples make few
// uploads.
absl::StatusOr<google::protobuf::RepeatedPtrField<v1::Batch>> AddBatches(
    const Dataset& dataset, const LocalModel& model, LocalBlobs& blobs);

absl::StatusOr<v1::Folder> AddFolder(const LocalFolder& folder,
                                     LocalBlobs& blobs);
absl::StatusOr<google::protobuf::RepeatedPtrField<v1::Batch>> AddBatches(
    std::span<const FolderSamples> samples, LocalBlobs& blobs);

// `json` may have any encoding with a byte-order mark. `weights` may be absent.
absl::StatusOr<v1::SavedPlan> AddPlan(const std::filesystem::path& json,
                                      const std::filesystem::path& weights,
                                      LocalBlobs& blobs);

}  // namespace quantd

#endif  // QUANTD_CLIENT_CPP_REQUEST_H_
