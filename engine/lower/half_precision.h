#ifndef QUANTD_ENGINE_LOWER_HALF_PRECISION_H_
#define QUANTD_ENGINE_LOWER_HALF_PRECISION_H_

#include "engine/graph/model.h"
#include "engine/plan/plan.h"

namespace quantd {

// Has the layers that the plan marks compute in float16, with casts to and from
// the others. Every graph's inputs and outputs keep their types.
void NarrowToHalf(const Plan& plan, Model& realized);

// A narrowed model in float32, which rounds each tensor that was float16 as a
// GPU would. ONNX Runtime's CPU provider skips those roundings, and so hides
// overflow.
Model RoundedAsHalf(Model narrowed);

}  // namespace quantd

#endif  // QUANTD_ENGINE_LOWER_HALF_PRECISION_H_
