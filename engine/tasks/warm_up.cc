#include "absl/log/check.h"
#include "engine/onnx/import.h"
#include "engine/onnx/tiny_model.h"
#include "engine/runtime/cpu.h"
#include "engine/runtime/ort_session.h"
#include "engine/tasks/tasks.h"

namespace quantd {

void WarmUp() {
  CpuName();
  const ModelFiles files = TinyModel();
  CHECK_OK(ImportModel(files));
  CHECK_OK(OrtSession::Load(files, OrtSession::Mode::kStock));
}

}  // namespace quantd
