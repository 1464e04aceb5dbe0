#ifndef QUANTD_ENGINE_ONNX_NODE_LIST_H_
#define QUANTD_ENGINE_ONNX_NODE_LIST_H_

#include <string_view>
#include <vector>

#include "engine/graph/model.h"

namespace quantd {

// The name, operator and outputs of every node in a serialized model, which may
// use operators that import does not know. Empty if it does not parse.
std::vector<Node> ListNodes(std::string_view onnx);

}  // namespace quantd

#endif  // QUANTD_ENGINE_ONNX_NODE_LIST_H_
