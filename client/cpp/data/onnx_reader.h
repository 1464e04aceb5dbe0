// The little that the client knows of ONNX: what a model takes, which side
// files it needs, and how test data stores a tensor.
#ifndef QUANTD_CLIENT_CPP_DATA_ONNX_READER_H_
#define QUANTD_CLIENT_CPP_DATA_ONNX_READER_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/data/array.h"

namespace quantd {

inline constexpr int64_t kAnyExtent = -1;

struct ModelInput {
  std::string name;
  v1::DataType type = v1::DATA_TYPE_UNSPECIFIED;
  // With kAnyExtent for each dynamic axis. Absent if even the rank is open.
  std::optional<Dimensions> shape;

  // Such as "[?, 3, 224, 224]".
  std::string ShapeText() const;
};

struct ModelOutline {
  std::vector<ModelInput> inputs;  // Those that no initializer fills.
  std::set<std::string> external_locations;
  std::vector<ModelInput> outputs;
};

absl::StatusOr<ModelOutline> ParseModelOutline(std::string_view model);

// A model on this machine.
struct LocalModel {
  std::filesystem::path path;
  std::vector<ModelInput> inputs;
  // By location. Each is a regular file within the folder of `path`, or among
  // the blobs of the Hugging Face cache that `path` is a link into.
  std::map<std::string, std::filesystem::path> external_files;
  std::vector<ModelInput> outputs;
};

// Errors name the file.
absl::StatusOr<LocalModel> ReadLocalModel(const std::filesystem::path& path);

// The array of a file that holds one serialized TensorProto.
absl::StatusOr<StoredArray> TensorProtoArray(const std::filesystem::path& path);

}  // namespace quantd

#endif  // QUANTD_CLIENT_CPP_DATA_ONNX_READER_H_
