#ifndef QUANTD_ENGINE_QUANTIZE_PARTITION_H_
#define QUANTD_ENGINE_QUANTIZE_PARTITION_H_

#include <algorithm>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "engine/quantize/layers.h"
#include "quantd/v1/plan.pb.h"

namespace quantd {

// A reason to keep one layer out of integer arithmetic.
struct Veto {
  std::string reason;
  bool spares_weights = false;  // Whether its weights stay float too.
  bool spares_input = false;    // As LayerPlan.float_input.
};
using Vetoes = std::map<std::string, Veto>;  // By the layer's name.

inline bool IsInteger(const v1::LayerPlan& plan) {
  return plan.precision() == v1::PRECISION_INTEGER;
}
// Also if only its weights are.
inline bool IsQuantized(const v1::LayerPlan& plan) {
  return IsInteger(plan) || plan.precision() == v1::PRECISION_WEIGHTS_ONLY;
}

// Such a range covers a whole batch, so the rows of one do not run as they
// would alone.
inline bool HasDynamicRanges(const v1::Plan& plan) {
  return std::ranges::any_of(plan.layers(), &v1::LayerPlan::dynamic_range);
}
inline void LeaveInFloat(v1::LayerPlan& layer) {
  if (IsQuantized(layer)) layer.set_precision(v1::PRECISION_FLOAT);
}

// Starts a plan by giving each layer a precision; plan.layers(i) is layers[i].
//
// Every product that can be integer is. Any other layer is integer only where
// its inputs are integers anyway and its output leads to a product: elsewhere
// it would add error and gain nothing. That rule alone keeps masks, box
// decoding and outputs of mixed range in float. The integer format instead
// stays in integers for as long as it can. More vetoes never make another
// layer integer, so statistics gathered for one plan serve every stricter one.
v1::Plan Partition(std::span<const Layer> layers, const Rules& rules,
                   const Vetoes& vetoes);

}  // namespace quantd

#endif  // QUANTD_ENGINE_QUANTIZE_PARTITION_H_
