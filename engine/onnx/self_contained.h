#ifndef QUANTD_ENGINE_ONNX_SELF_CONTAINED_H_
#define QUANTD_ENGINE_ONNX_SELF_CONTAINED_H_

#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/base/model_files.h"
#include "engine/graph/tensor.h"

namespace quantd {

// A user's model in a form that a runtime can load without opening any file.
struct SelfContainedModel {
  ModelFiles files;
  // Initializers that were turned into inputs, to be fed on every run.
  std::vector<std::pair<std::string, Tensor>> weights;
};

// What becomes of large external weights. As inputs they are not copied, but
// the runtime cannot pack or fold them, and so is slower.
enum class LargeWeights { kInputs, kConstants, kInputsOfLargeModel };

// Shares no code with the rewrites, so that the result can judge them. Small
// external tensors move inside. Repeated node names, which ONNX Runtime
// refuses, are numbered.
absl::StatusOr<SelfContainedModel> MakeSelfContained(
    const ModelFiles& files,
    LargeWeights large = LargeWeights::kInputsOfLargeModel);

}  // namespace quantd

#endif  // QUANTD_ENGINE_ONNX_SELF_CONTAINED_H_
