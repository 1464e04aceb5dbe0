#include "engine/methods/patches.h"

#include <algorithm>
#include <random>

#include "absl/status/status_macros.h"
#include "engine/runtime/conv_geometry.h"

namespace quantd {
namespace {

// Where one tap of one output position reads, counted in input positions, or -1
// in the padding.
int64_t PositionRead(const Geometry& geometry, const Shape& input,
                     const Shape& kernel, int64_t position, int64_t tap) {
  int64_t source = 0;
  int64_t stride = 1;
  for (size_t axis = geometry.strides.size(); axis-- > 0;) {
    const int64_t index =
        (position % geometry.output[axis + 2] * geometry.strides[axis]) +
        (tap % kernel[axis + 2] * (geometry.gaps[axis] + 1)) -
        geometry.pads_before[axis];
    if (index < 0 || index >= input[axis + 2]) return -1;
    source += index * stride;
    stride *= input[axis + 2];
    position /= geometry.output[axis + 2];
    tap /= kernel[axis + 2];
  }
  return source + (position * stride);
}

}  // namespace

absl::StatusOr<int64_t> CountPatches(const Node& node, const Linear& linear,
                                     const Value& input) {
  if (linear.is_matrix) return input.tensor.size() / linear.channels;
  ASSIGN_OR_RETURN(const Geometry geometry,
                   GeometryOf(node, input.shape(), linear.weights->shape()));
  return ElementCount(geometry.output) / linear.outputs;
}

absl::Status CopyPatches(const Node& node, const Linear& linear,
                         const Value& input, uint64_t seed,
                         const Matrix& rows) {
  ASSIGN_OR_RETURN(const int64_t count, CountPatches(node, linear, input));
  const Shape shape = input.shape();
  Geometry geometry;
  if (!linear.is_matrix) {
    ASSIGN_OR_RETURN(geometry,
                     GeometryOf(node, shape, linear.weights->shape()));
  }
  const Tensor data = linear.is_matrix ? input.Plain() : input.ChannelsLast();
  const int64_t channels = linear.inputs();
  std::mt19937_64 random(seed);
  for (int64_t row = 0; row < rows.rows; ++row) {
    // One from each of as many equal stretches, so that none comes twice.
    const int64_t first = row * count / rows.rows;
    const int64_t length = ((row + 1) * count / rows.rows) - first;
    const int64_t position = first + static_cast<int64_t>(random() % length);
    for (int64_t tap = 0; tap < linear.taps; ++tap) {
      const int64_t source =
          linear.is_matrix
              ? position
              : PositionRead(geometry, shape, linear.weights->shape(), position,
                             tap);
      const float* from = data.values<float>().data() +
                          (std::max<int64_t>(source, 0) * channels);
      float* to = rows.row(row) + tap;
      for (int64_t c = 0; c < channels; ++c) {
        to[c * linear.taps] = source < 0 ? 0 : from[c];
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace quantd
