#include "engine/onnx/export.h"
#include "engine/onnx/import.h"
#include "engine/runtime/ort_session.h"
#include "engine/tasks/tasks.h"

namespace quantd {

void WarmUp() {
  const ValueType floats = {DType::kFloat32, Shape{1}};
  const Model relu = {.graph = {.name = "warm_up",
                                .inputs = {{"x", floats}},
                                .outputs = {{"y", floats}},
                                .nodes = {{"Relu", {"x"}, {"y"}}}},
                      .opsets = {{"", kMinOpset}}};
  const absl::StatusOr<ModelFiles> files = ExportModel(relu);
  if (!files.ok()) return;
  ImportModel(*files).IgnoreError();
  OrtSession::Load(*files, OrtSession::Mode::kStock).IgnoreError();
}

}  // namespace quantd
