// Old operators that ONNX's version converter refuses or changes the meaning
// of.
#ifndef QUANTD_ENGINE_ONNX_OLD_OPERATORS_H_
#define QUANTD_ENGINE_ONNX_OLD_OPERATORS_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "onnx/onnx_pb.h"

namespace quantd {

// If `node`, of a model at `opset`, is such an operator, adds its equivalent at
// kMinOpset to `graph` and returns true.
absl::StatusOr<bool> RewriteOldOperator(const onnx::NodeProto& node,
                                        int64_t opset, onnx::GraphProto& graph);

// Makes a Resize that was converted from before opset 11 sample as it did then.
void KeepOldSampling(onnx::NodeProto& resize);

}  // namespace quantd

#endif  // QUANTD_ENGINE_ONNX_OLD_OPERATORS_H_
