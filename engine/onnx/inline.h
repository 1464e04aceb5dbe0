#ifndef QUANTD_ENGINE_ONNX_INLINE_H_
#define QUANTD_ENGINE_ONNX_INLINE_H_

#include "absl/status/status.h"
#include "onnx/onnx_pb.h"

namespace quantd {

// Replaces each call of a local function by the function's nodes. Afterwards a
// node's doc_string is the name of the call that it came from, or empty.
absl::Status InlineFunctions(onnx::ModelProto& model);

}  // namespace quantd

#endif  // QUANTD_ENGINE_ONNX_INLINE_H_
