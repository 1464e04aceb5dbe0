#include "engine/data/random_input.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "absl/status/status_macros.h"
#include "engine/base/invalid.h"
#include "engine/graph/tensor_cast.h"

namespace quantd {

absl::StatusOr<Tensor> RandomInput(const Port& input, int64_t open_size,
                                   Bounds range, uint64_t seed) {
  const DType type = input.type.element;
  if (!input.type.shape) {
    return Invalid("has no declared shape, so it cannot be drawn at random");
  }
  Shape shape = *input.type.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    // Before a fixed last axis, as in a recurrent state, it may count samples.
    const bool is_open =
        axis > 0 && (shape.size() > 3 || axis + 1 == shape.size());
    if (shape[axis] < 0) shape[axis] = is_open ? open_size : 1;
  }
  ASSIGN_OR_RETURN(const uint64_t size, CheckedByteSize(type, shape));
  if (!IsFloat(type)) {
    return Tensor(type, shape, SharedBytes(std::string(size, '\0')));
  }
  Tensor floats = Tensor::Allocate(DType::kFloat32, shape);
  std::mt19937_64 random(seed);
  // The standard fixes the engine's numbers, but not a distribution's.
  std::ranges::generate(floats.mutable_values<float>(), [&] {
    const float unit = std::ldexp(static_cast<float>(random() >> 40), -24);
    return range.low + (unit * (range.high - range.low));
  });
  return *Cast(floats, type);
}

}  // namespace quantd
