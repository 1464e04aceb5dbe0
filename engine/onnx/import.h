#ifndef QUANTD_ENGINE_ONNX_IMPORT_H_
#define QUANTD_ENGINE_ONNX_IMPORT_H_

#include "absl/status/statusor.h"
#include "engine/base/model_files.h"
#include "engine/graph/model.h"

namespace quantd {

// Reads an untrusted ONNX model into the IR: checked, local functions inlined,
// upgraded to `min_opset` if older, and with the types that can be inferred.
// Initializers become constants even where they are listed as inputs. External
// weights are shared with `files`, not copied. `detached`, if given, receives
// the model as it came, but for weights that it shares with the result.
absl::StatusOr<Model> ImportModel(const ModelFiles& files,
                                  int64_t min_opset = kMinOpset,
                                  ModelFiles* detached = nullptr);

}  // namespace quantd

#endif  // QUANTD_ENGINE_ONNX_IMPORT_H_
