// Tensors to and from ONNX's protobuf.
#ifndef QUANTD_ENGINE_ONNX_TENSOR_PROTO_H_
#define QUANTD_ENGINE_ONNX_TENSOR_PROTO_H_

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "common/shared_bytes.h"
#include "engine/graph/tensor.h"
#include "onnx/onnx_pb.h"

namespace quantd {

using ExternalData = std::map<std::string, SharedBytes>;

// Takes the elements out of `proto`, without a copy where they are raw or
// external, and checks that they fill its shape. An external location is only
// ever a key into `external_data`.
absl::StatusOr<Tensor> TakeTensor(onnx::TensorProto& proto,
                                  const ExternalData& external_data);

// The dense form of a sparse tensor.
absl::StatusOr<Tensor> TakeTensor(onnx::SparseTensorProto& proto,
                                  const ExternalData& external_data);

// Sets the type, the shape and the elements.
void WriteTensor(const Tensor& tensor, onnx::TensorProto& proto);

// Sets the type and the shape, and points to elements kept elsewhere.
void WriteExternalTensor(const Tensor& tensor, const std::string& location,
                         uint64_t offset, onnx::TensorProto& proto);

inline bool IsExternal(const onnx::TensorProto& proto) {
  return proto.data_location() == onnx::TensorProto::EXTERNAL;
}

}  // namespace quantd

#endif  // QUANTD_ENGINE_ONNX_TENSOR_PROTO_H_
