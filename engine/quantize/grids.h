// The arithmetic of grids: real = (integer - zero_point) * scale.
// Ties round to even, as in ONNX's QuantizeLinear.
#ifndef QUANTD_ENGINE_QUANTIZE_GRIDS_H_
#define QUANTD_ENGINE_QUANTIZE_GRIDS_H_

#include <span>
#include <vector>

#include "engine/graph/match.h"
#include "engine/graph/tensor.h"
#include "quantd/v1/plan.pb.h"

namespace quantd {

// Sets the scale and zero point so that the grid spans `range` and holds zero
// exactly, which padding needs. The grid never reaches outside `limits`.
void FitGrid(Bounds range, Bounds limits, v1::TensorPlan& grid);

// Whether rounding to the grid makes a clamp to `bounds` redundant.
bool GridLiesWithin(const v1::TensorPlan& grid, Bounds bounds);

// What an integer kernel adds to each channel's sum of products.
struct Accumulation {
  std::span<const float> bias;  // Empty if there is none.
  float input_scale;
};

// Sets symmetric scales that span each channel's weights. With `accumulation`,
// a scale is widened where sum and bias together could overflow int32 on any
// input, as when a faint channel has a large bias.
void FitWeightGrid(const Tensor& weights, const Accumulation* accumulation,
                   v1::TensorPlan& grid);

// `factors`, if any, divide the channels first.
Tensor QuantizeWeights(const Tensor& weights, const v1::TensorPlan& grid,
                       std::span<const float> factors);

// int32 at `scales`, which must be the input's scale times the weights'.
Tensor QuantizeBias(const Tensor& bias, std::span<const float> scales,
                    std::span<const float> factors);

}  // namespace quantd

#endif  // QUANTD_ENGINE_QUANTIZE_GRIDS_H_
