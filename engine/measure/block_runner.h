#ifndef QUANTD_ENGINE_MEASURE_BLOCK_RUNNER_H_
#define QUANTD_ENGINE_MEASURE_BLOCK_RUNNER_H_

#include <functional>
#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "engine/data/sample_runner.h"
#include "engine/measure/steps.h"
#include "engine/plan/plan.h"

namespace quantd {

// What one sample brings to a layer in the float and in the quantized model.
struct TwinInput {
  Value floats;
  Value quantized;
};

// What a method does with the layers that the block runner brings it.
struct Fitter {
  std::function<bool(const Layer&)> wants;
  std::function<absl::StatusOr<std::optional<FittedLayer>>(
      const Layer&, std::span<const TwinInput>)>
      fit;
};

// Takes samples through the float and the quantized model side by side, and has
// each layer of the main graph fitted to what reaches it in both, so that it
// answers for the layers before it as they really are. Where activations are
// large it holds few samples, and it brings in more as they shrink.
absl::StatusOr<WeightStore> RunBlocks(const Steps& steps, const Plan& plan,
                                      const SampleSet& samples,
                                      const SampleRunner& runner,
                                      const Fitter& fitter);

}  // namespace quantd

#endif  // QUANTD_ENGINE_MEASURE_BLOCK_RUNNER_H_
