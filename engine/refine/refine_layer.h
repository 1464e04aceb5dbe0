#ifndef QUANTD_ENGINE_REFINE_REFINE_LAYER_H_
#define QUANTD_ENGINE_REFINE_REFINE_LAYER_H_

#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "engine/data/sample_runner.h"
#include "engine/quantize/network.h"
#include "engine/quantize/plan_index.h"

namespace quantd {

// What one sample brings to a layer in the float and in the quantized model.
struct TwinInput {
  Value floats;
  Value quantized;
};

// Whether it is a quantized Conv, Gemm or MatMul with a matrix of weights.
bool CanRefine(const Network& network, const Layer& layer,
               const v1::LayerPlan& plan);

// Rounds the layer's weights adaptively and corrects its bias, as the options
// say. Gives nothing where the inputs are too few, or not finite.
absl::StatusOr<std::optional<v1::RefinedLayer>> RefineLayer(
    const Network& network, const Layer& layer, const PlanIndex& plan,
    std::span<const TwinInput> inputs, const SampleRunner& runner);

}  // namespace quantd

#endif  // QUANTD_ENGINE_REFINE_REFINE_LAYER_H_
