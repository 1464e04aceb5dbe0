#include "engine/onnx/census.h"

#include "absl/status/status_macros.h"
#include "engine/graph/tensor.h"
#include "engine/onnx/import_steps.h"
#include "engine/onnx/parse.h"
#include "engine/onnx/walk.h"

namespace quantd {

absl::StatusOr<Census> TakeCensus(const ModelFiles& files) {
  ASSIGN_OR_RETURN(onnx::ModelProto model, ParseModel(files));
  Census census;
  RETURN_IF_ERROR(ForEachTensor(model, [&](onnx::TensorProto& tensor) {
    census.parameters += ElementCount(tensor.dims());
    tensor.clear_raw_data();  // The inliner would copy it.
    return absl::OkStatus();
  }));
  RETURN_IF_ERROR(InlineFunctions(model));
  ForEachNode(model, [&](const onnx::NodeProto& node) {
    ++census.operators[node.op_type()];
  });
  return census;
}

}  // namespace quantd
