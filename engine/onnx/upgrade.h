#ifndef QUANTD_ENGINE_ONNX_UPGRADE_H_
#define QUANTD_ENGINE_ONNX_UPGRADE_H_

#include <cstdint>

#include "absl/status/status.h"
#include "onnx/onnx_pb.h"

namespace quantd {

// Brings an older model up to `opset`. It must be validated, with its types
// inferred and its large tensors detached.
absl::Status UpgradeOpset(onnx::ModelProto& model, int64_t opset);

}  // namespace quantd

#endif  // QUANTD_ENGINE_ONNX_UPGRADE_H_
