// The integer form of each operator that has one.
#ifndef QUANTD_ENGINE_LOWER_INTEGER_OPERATORS_H_
#define QUANTD_ENGINE_LOWER_INTEGER_OPERATORS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/graph/graph_index.h"
#include "engine/graph/match.h"
#include "engine/lower/integer/emitter.h"
#include "engine/lower/integer/rescale.h"
#include "engine/network/layers.h"
#include "engine/plan/plan.h"

namespace quantd {

struct Arithmetic {
  RoundingRules rounding;
  DType sum_type = DType::kInt32;    // Widened where a sum could leave it.
  int64_t sum_limit = kMaxRescaled;  // For operands at one common scale.
};

struct IntegerLayer {
  const Layer& layer;
  const LayerChoice& choice;
  // By position among the node's inputs: the activations, on their grids.
  std::vector<std::optional<Integers>> inputs;
  const Grid* output_grid;  // Null if the output is not rounded.
};

// The outputs of the layer's main node, with its bias but not its activation,
// at whichever scale the arithmetic gives.
absl::StatusOr<std::vector<Integers>> ComputeInIntegers(
    Emitter& emitter, const GraphIndex& index, const Arithmetic& arithmetic,
    const IntegerLayer& layer);

// A Relu or a Clip. The bounds are divided by the scale and truncated.
Integers ClampTo(Emitter& emitter, Integers x, Bounds bounds);

}  // namespace quantd

#endif  // QUANTD_ENGINE_LOWER_INTEGER_OPERATORS_H_
