#ifndef QUANTD_ENGINE_ONNX_VALIDATE_H_
#define QUANTD_ENGINE_ONNX_VALIDATE_H_

#include "absl/status/status.h"
#include "onnx/onnx_pb.h"

namespace quantd {

// Checks a model without local functions, and puts it in the form that the IR
// and ONNX's own tools rely on: nodes in running order, and no value name used
// twice, not even in sibling subgraphs.
//
// It stands in for ONNX's checker, which refuses models that runtimes take:
// unsorted nodes, outputs of unknown rank, a runtime's own operators.
absl::Status ValidateAndSort(onnx::ModelProto& model);

}  // namespace quantd

#endif  // QUANTD_ENGINE_ONNX_VALIDATE_H_
