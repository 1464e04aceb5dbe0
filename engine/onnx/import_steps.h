// What import does to a parsed model, one file each.
#ifndef QUANTD_ENGINE_ONNX_IMPORT_STEPS_H_
#define QUANTD_ENGINE_ONNX_IMPORT_STEPS_H_

#include <cstdint>

#include "absl/status/status.h"
#include "onnx/onnx_pb.h"

namespace quantd {

// Replaces each call of a local function by the function's nodes. Afterwards a
// node's doc_string is the name of the call that it came from, or empty.
absl::Status InlineFunctions(onnx::ModelProto& model);

// Checks a model without local functions, and puts it in the form that the IR
// and ONNX's own tools rely on: nodes in running order, and no value name used
// twice, not even in sibling subgraphs.
//
// It stands in for ONNX's checker, which refuses models that runtimes take:
// unsorted nodes, outputs of unknown rank, a runtime's own operators.
absl::Status ValidateAndSort(onnx::ModelProto& model);

// Brings an older model up to `opset`. It must be validated, with its types
// inferred and its large tensors detached.
absl::Status UpgradeOpset(onnx::ModelProto& model, int64_t opset);

}  // namespace quantd

#endif  // QUANTD_ENGINE_ONNX_IMPORT_STEPS_H_
