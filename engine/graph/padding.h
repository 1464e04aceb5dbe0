#ifndef QUANTD_ENGINE_GRAPH_PADDING_H_
#define QUANTD_ENGINE_GRAPH_PADDING_H_

#include <cstdint>

#include "engine/graph/tensor.h"

namespace quantd {

// Whether a pool under ceil_mode keeps its windows if a Pad does its padding.
// One that starts in the padding is dropped, but would stay in a padded input.
inline bool CanPadApart(const Shape& kernel, const Shape& strides,
                        const Shape& pads) {
  const size_t axes = kernel.size();
  if (strides.size() != axes || pads.size() != 2 * axes) return false;
  for (size_t axis = 0; axis < axes; ++axis) {
    const int64_t after = pads[axis + axes];
    if (after > 0 && after + strides[axis] > kernel[axis]) return false;
  }
  return true;
}

}  // namespace quantd

#endif  // QUANTD_ENGINE_GRAPH_PADDING_H_
