#ifndef QUANTD_ENGINE_METRICS_CLASS_AXIS_H_
#define QUANTD_ENGINE_METRICS_CLASS_AXIS_H_

#include <optional>
#include <string>

#include "engine/graph/graph_index.h"
#include "engine/graph/model.h"

namespace quantd {

// What the graph says of the axis along which an output has class scores.
struct ClassAxis {
  // The axis in a tensor of this shape, if it has one with two classes or more.
  // Without a hint, only a tensor with a single long axis after the first has.
  std::optional<int> In(const Shape& shape) const;

  std::optional<int> hint;  // -1 for the last.
  int64_t classes = 0;  // If not 0, the hint holds only for an axis so long.
};

// The axis of the softmax, or the output channels of the product, that a value
// comes from.
ClassAxis FindClassAxis(const GraphIndex& index, const std::string& value);

// By axis of a Transpose's, Squeeze's or Unsqueeze's output, the axis of its
// input that it was, or -1. Empty if that is not known.
Shape AxesBefore(const GraphIndex& index, const Node& node);

}  // namespace quantd

#endif  // QUANTD_ENGINE_METRICS_CLASS_AXIS_H_
