// The arithmetic of grids: real = (integer - zero_point) * scale.
// Ties round to even, as in ONNX's QuantizeLinear.
#ifndef QUANTD_ENGINE_QUANTIZE_GRIDS_H_
#define QUANTD_ENGINE_QUANTIZE_GRIDS_H_

#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "engine/graph/match.h"
#include "engine/graph/tensor.h"
#include "quantd/v1/plan.pb.h"

namespace quantd {

inline constexpr Bounds kUnlimited = {-std::numeric_limits<float>::infinity(),
                                      std::numeric_limits<float>::infinity()};

// For magnitudes under 2^22. Adding 1.5 * 2^23 leaves no bits for a fraction.
// Unlike nearbyint, it needs no call on a CPU without SSE4.
inline float RoundSmallToEven(float value) {
  constexpr float kShift = 12582912.0F;
  return (value + kShift) - kShift;
}

// The types that grids are stored in: 8 or 16 bits, or int32.
bool IsGridType(v1::DataType type);
bool IsSigned(v1::DataType type);
int BitsOf(v1::DataType type);
v1::DataType SmallestType(int64_t bits, bool is_signed);

struct IntegerRange {
  int64_t min;
  int64_t max;
};
IntegerRange RangeOf(v1::DataType type);

// The bits that the grid's integers need. One value more than those hold, as in
// [-64, 64], does not count.
int BitsOf(const v1::TensorPlan& grid);
// The reals at the grid's two ends.
Bounds EndsOf(const v1::TensorPlan& grid);

// Whether weights on this grid go to MatMulNBits: they have up to 4 bits, in
// blocks.
bool HasPackedBlocks(const v1::TensorPlan& grid);
// The integers of the grid that values within `clamp` round to.
IntegerRange UsedRange(const v1::TensorPlan& grid, Bounds clamp);

// Each sets the type and the integers in use; scales come later.
void SpanBits(v1::DataType type, int bits, v1::TensorPlan& grid);
void SpanSymmetric(v1::DataType type, int limit, v1::TensorPlan& grid);

// The same reals, stored as `type` with this zero point.
v1::TensorPlan Shifted(v1::TensorPlan grid, v1::DataType type, int zero_point);

// Sets the scale and zero point so that the grid spans `range` and holds zero
// exactly, which padding needs. The grid never reaches outside `limits`.
void FitGrid(Bounds range, Bounds limits, v1::TensorPlan& grid);

// TVM's scale for a symmetric grid: threshold / 2^(bits - 1).
void FitSymmetricGrid(float threshold, v1::TensorPlan& grid);

// Whether rounding to the grid makes a clamp to `bounds` redundant.
bool GridLiesWithin(const v1::TensorPlan& grid, Bounds bounds);

// The sums that an integer kernel makes of a layer's weights.
struct Accumulation {
  std::optional<int> channel_axis;  // Without one, sums are not bounded.
  std::span<const float> bias;      // Empty if there is none.
  const v1::TensorPlan* input;
  int bits;
};

// Sets symmetric scales from each channel's largest weight, or the tensor's if
// the grid has no axis. With `accumulation`, a scale is widened where sum and
// bias together could overflow on any input, as when a faint channel has a
// large bias.
void FitWeightGrid(const Tensor& weights, v1::WeightScale method,
                   const Accumulation* accumulation, v1::TensorPlan& grid);

// In the grid's type. `factors`, if any, divide the channels first.
Tensor QuantizeWeights(const Tensor& weights, const v1::TensorPlan& grid,
                       std::span<const float> factors = {});

// The weights' scales as a tensor: a scalar, a vector, or a matrix for blocks.
Shape ShapeOfScales(const Shape& weights, const v1::TensorPlan& grid);

// The grid with each channel's scale multiplied by its factor, if there are
// any.
v1::TensorPlan Unlevelled(v1::TensorPlan grid, std::span<const float> factors);

// Rounds reals to the nearest ones of a grid that has one scale.
void RoundToGrid(const v1::TensorPlan& grid, std::span<float> values);

// The floats that integer weights stand for.
Tensor DequantizeWeights(const Tensor& integers, const v1::TensorPlan& grid);

// The shape in which `count` values broadcast along `axis` of a tensor.
Shape AlongAxis(int64_t count, int axis, int rank);

// The step of a bias: the input's scale times each of the weights'.
std::vector<float> BiasScales(const v1::TensorPlan& input,
                              const v1::TensorPlan& weights);

// int32 at `scales`, of which there is one or one for each element.
Tensor QuantizeBias(const Tensor& bias, std::span<const float> scales);

}  // namespace quantd

#endif  // QUANTD_ENGINE_QUANTIZE_GRIDS_H_
