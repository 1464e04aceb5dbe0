#ifndef QUANTD_ENGINE_ENCODING_ENCODING_H_
#define QUANTD_ENGINE_ENCODING_ENCODING_H_

#include <optional>
#include <span>
#include <vector>

#include "engine/graph/match.h"
#include "quantd/v1/options.pb.h"

namespace quantd {

inline constexpr Bounds kUnlimited = {-std::numeric_limits<float>::infinity(),
                                      std::numeric_limits<float>::infinity()};

// For magnitudes under 2^22. Adding 1.5 * 2^23 leaves no bits for a fraction.
// Unlike nearbyint, it needs no call on a CPU without SSE4.
inline float RoundSmallToEven(float value) {
  constexpr float kShift = 12582912.0F;
  return (value + kShift) - kShift;
}

// Weights with multipliers: in each block of so many elements, the integers are
// codes from -7 to 7 times one whole number from 1 to 8. They take little over
// 4 bits to store, and are ordinary int8 weights that cannot saturate.
inline constexpr int64_t kMultipliedBlock = 32;
inline constexpr int kCodeLimit = 7;
inline constexpr int kMultipliedLimit = 8 * kCodeLimit;

// The types that grids are stored in: integers of 8 or 16 bits, int32, or
// float8.
bool IsGridType(DType type);
bool IsSigned(DType type);
DType SmallestType(int64_t bits, bool is_signed);

struct IntegerRange {
  int64_t min;
  int64_t max;
};
IntegerRange RangeOf(DType type);

// How one tensor is held: real = (integer - zero_point) * scale. Ties round to
// even, as in ONNX's QuantizeLinear. With the type float8, its values take the
// place of the integers.
struct Encoding {
  auto operator<=>(const Encoding&) const = default;

  bool IsFloat8() const { return type == DType::kFloat8; }
  // The bits that the integers need. One value more than those hold, as in
  // [-64, 64], does not count.
  int Bits() const;
  // The steps from zero to the top.
  int Limit() const { return max - zero_point; }
  // The reals at the two ends.
  Bounds Ends() const;
  // Whether rounding makes a clamp to `bounds` redundant.
  bool LiesWithin(Bounds bounds) const;
  // The integers that values within `clamp` round to.
  IntegerRange UsedRange(Bounds clamp) const;
  // Whether such weights go to MatMulNBits: they have up to 4 bits, in blocks.
  bool HasPackedBlocks() const;
  // A scalar, a vector, or a matrix for blocks.
  Shape ShapeOfScales(const Shape& weights) const;
  // A uint8 grid as uint16, which holds each of its values exactly.
  Encoding Widened() const;
  // With each channel's scale multiplied by its factor, if there are any.
  Encoding Unlevelled(std::span<const float> factors) const;

  // `factors`, if any, divide the channels first.
  Tensor Quantize(const Tensor& weights,
                  std::span<const float> factors = {}) const;
  // For each block, the one that rounds it with the least error. Empty if the
  // weights have none.
  std::vector<float> Multipliers(const Tensor& weights) const;
  Tensor Dequantize(const Tensor& integers) const;
  // To the nearest reals that it holds. It must have one scale.
  void Round(std::span<float> values) const;

  // Each sets the type and the integers in use; scales come later.
  void SpanBits(DType stored, int bits);
  void SpanSymmetric(DType stored, int limit);
  // Stores the same reals in another type, with another zero point.
  void Shift(DType stored, int zero);
  // Sets the scale and zero point so that it spans `range` and holds zero
  // exactly, which padding needs. It never reaches outside `limits`.
  void Fit(Bounds range, Bounds limits);
  // TVM's scale for a symmetric grid: threshold / 2^(bits - 1).
  void FitSymmetric(float threshold);

  DType type = DType::kUnknown;
  // The integers in use, which may be fewer than the type holds.
  int min = 0;
  int max = 0;
  int zero_point = 0;
  // One scale, or one for each index along `axis`, or with a `block_size` one
  // for so many inputs of each output channel.
  std::optional<int> axis;
  int64_t block_size = 0;
  std::vector<float> scales;
  bool has_multipliers = false;
};

// The sums that an integer kernel makes of a layer's weights.
struct Accumulation {
  std::optional<int> channel_axis;  // Without one, sums are not bounded.
  std::span<const float> bias;      // Empty if there is none.
  const Encoding* input;
  int bits;
};

// Sets symmetric scales from each channel's largest weight, or the tensor's if
// the grid has no axis. With `accumulation`, a scale is widened where sum and
// bias together could overflow on any input, as when a faint channel has a
// large bias.
void FitWeightGrid(const Tensor& weights, v1::WeightScale method,
                   const Accumulation* accumulation, Encoding& grid);

// The shape in which `count` values broadcast along `axis` of a tensor.
Shape AlongAxis(int64_t count, int axis, int rank);

// The step of a bias: the input's scale times each of the weights'.
std::vector<float> BiasScales(const Encoding& input, const Encoding& weights);

// int32 at `scales`, of which there is one or one for each element.
Tensor QuantizeBias(const Tensor& bias, std::span<const float> scales);

}  // namespace quantd

#endif  // QUANTD_ENGINE_ENCODING_ENCODING_H_
