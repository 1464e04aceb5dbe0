// Named tensors in the safetensors format. Unlike a protobuf message, such a
// file may have any size, and is written and read without a copy.
#ifndef QUANTD_ENGINE_PLAN_TENSOR_FILE_H_
#define QUANTD_ENGINE_PLAN_TENSOR_FILE_H_

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/graph/tensor.h"

namespace quantd {

// Names must need no escaping in JSON.
using TensorFile = std::map<std::string, Tensor>;

// Whether the format has that type.
bool FitsTensorFile(DType type);

// The file is these, one after another.
std::vector<SharedBytes> PiecesOf(const TensorFile& tensors);

// The tensors share the file's bytes.
absl::StatusOr<TensorFile> ReadTensorFile(const SharedBytes& file);

}  // namespace quantd

#endif  // QUANTD_ENGINE_PLAN_TENSOR_FILE_H_
