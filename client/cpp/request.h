#ifndef QUANTD_CLIENT_CPP_REQUEST_H_
#define QUANTD_CLIENT_CPP_REQUEST_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <variant>

#include "absl/status/statusor.h"
#include "client/cpp/data/dataset.h"
#include "client/cpp/data/file.h"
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

// A request that names its blobs by digest, and those blobs.
struct PreparedRequest {
  v1::QuantizeModelRequest request;
  LocalBlobs blobs;
};

// Hashes the model and the data. Neighbouring tensors share a blob, so that
// many small samples make few uploads. `evaluation` may have no batches.
absl::StatusOr<PreparedRequest> PrepareRequest(const LocalModel& model,
                                               const Dataset& calibration,
                                               const Dataset& evaluation,
                                               const v1::Options& options);

}  // namespace quantd

#endif  // QUANTD_CLIENT_CPP_REQUEST_H_
