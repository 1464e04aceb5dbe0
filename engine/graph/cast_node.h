#ifndef QUANTD_ENGINE_GRAPH_CAST_NODE_H_
#define QUANTD_ENGINE_GRAPH_CAST_NODE_H_

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "engine/graph/model.h"
#include "engine/graph/tensor.h"

namespace quantd {

// The editor names the ends that are left out.
inline Node CastNode(DType type, std::vector<std::string> inputs = {},
                     std::vector<std::string> outputs = {}) {
  return {"Cast",
          std::move(inputs),
          std::move(outputs),
          {{"to", static_cast<int64_t>(type)}}};
}

}  // namespace quantd

#endif  // QUANTD_ENGINE_GRAPH_CAST_NODE_H_
