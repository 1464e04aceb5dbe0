#ifndef QUANTD_ENGINE_RUNTIME_CONV_GEOMETRY_H_
#define QUANTD_ENGINE_RUNTIME_CONV_GEOMETRY_H_

#include "absl/status/statusor.h"
#include "engine/graph/model.h"

namespace quantd {

// Where a Conv's kernel meets its input, by spatial axis.
struct Geometry {
  Shape strides;
  Shape gaps;  // oneDNN counts dilation from 0.
  Shape pads_before;
  Shape pads_after;
  Shape output;
};

absl::StatusOr<Geometry> GeometryOf(const Node& node, const Shape& input,
                                    const Shape& weights);

// Whether SAME padding could be less than none, since a stride is well above
// the window. Runtimes then differ in where windows start, even between
// operators.
bool HasDisputedPadding(const Node& node, std::span<const int64_t> window);

// Whether each channel has a kernel of its own. Integer kernels for that
// multiply in 16 bits and add in 32, so they never saturate.
bool IsDepthwise(const Node& node, const Shape& weights);

}  // namespace quantd

#endif  // QUANTD_ENGINE_RUNTIME_CONV_GEOMETRY_H_
