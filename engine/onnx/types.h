// The types of values in ONNX's protobuf.
#ifndef QUANTD_ENGINE_ONNX_TYPES_H_
#define QUANTD_ENGINE_ONNX_TYPES_H_

#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "engine/graph/model.h"
#include "onnx/onnx_pb.h"

namespace quantd {

ValueType ReadType(const onnx::TypeProto& proto);

// Every size is fixed.
onnx::TypeProto TensorType(DType element, std::span<const int64_t> shape);

// Declares, in each graph, the types and shapes that ONNX can infer.
absl::Status InferTypes(onnx::ModelProto& model);

}  // namespace quantd

#endif  // QUANTD_ENGINE_ONNX_TYPES_H_
