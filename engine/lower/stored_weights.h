// Integer weights under float arithmetic, in a form that means the same in
// every runtime.
#ifndef QUANTD_ENGINE_LOWER_STORED_WEIGHTS_H_
#define QUANTD_ENGINE_LOWER_STORED_WEIGHTS_H_

#include <string>
#include <utility>
#include <vector>

#include "engine/graph/editor.h"

namespace quantd {

inline Node ToFloat(std::vector<std::string> inputs = {}) {
  return {"Cast",
          std::move(inputs),
          {},
          {{"to", static_cast<int64_t>(DType::kFloat32)}}};
}

// The floats (integers - zero_point) * scales, for `reader` to take as weights.
// Runtimes fold these nodes at load time. A DequantizeLinear they would run on
// every call, or fuse into a kernel that rounds the layer's input too.
std::string ExpandWeights(Editor& editor, const Node& reader,
                          const std::string& integers,
                          const std::string& scales,
                          const std::string& zero_points = "");

// Writes a matrix product's weights so, if they come from a DequantizeLinear
// and its input does not come from one of 8 bits. Returns whether it did.
bool ExpandWeightsOfFloatProduct(Editor& editor, const Node& product);

}  // namespace quantd

#endif  // QUANTD_ENGINE_LOWER_STORED_WEIGHTS_H_
