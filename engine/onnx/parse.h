// The first contact with an untrusted model, before any library sees it.
#ifndef QUANTD_ENGINE_ONNX_PARSE_H_
#define QUANTD_ENGINE_ONNX_PARSE_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "engine/base/model_files.h"
#include "onnx/onnx_pb.h"

namespace quantd {

// The newest that every ONNX Runtime from 1.24 on takes.
inline constexpr int64_t kMaxOpset = 25;
inline constexpr int64_t kMaxIrVersion = 13;
// Models up to this opset are read as kMaxOpset.
inline constexpr int64_t kMaxLoweredOpset = 28;

// Parses a model and holds it to the limits. Sparse tensors come back dense.
absl::StatusOr<onnx::ModelProto> ParseModel(const ModelFiles& files);

// The version of ONNX's own domain, or 0 if the model does not import it.
int64_t StandardOpset(const onnx::ModelProto& model);

}  // namespace quantd

#endif  // QUANTD_ENGINE_ONNX_PARSE_H_
