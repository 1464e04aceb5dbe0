#ifndef QUANTD_ENGINE_GRAPH_ONNX_UPGRADE_H_
#define QUANTD_ENGINE_GRAPH_ONNX_UPGRADE_H_

#include <cstdint>

#include "absl/status/status.h"
#include "onnx/onnx_pb.h"

namespace quantd {

// The first opset with all that the rewrites emit: per-axis Q/DQ (13),
// HardSwish (14) and LayerNormalization (17).
inline constexpr int64_t kMinOpset = 17;

// Brings an older model up to kMinOpset. It must be validated, with its types
// inferred and its large tensors detached.
absl::Status UpgradeOpset(onnx::ModelProto& model);

}  // namespace quantd

#endif  // QUANTD_ENGINE_GRAPH_ONNX_UPGRADE_H_
