#ifndef QUANTD_ENGINE_GRAPH_OPERATOR_NAMES_H_
#define QUANTD_ENGINE_GRAPH_OPERATOR_NAMES_H_

#include <string_view>

#include "engine/graph/model.h"

namespace quantd {

// Whether a user's word names the node's operator. It may be ONNX's name or
// TVM's, with or without "nn.", in any case.
bool NamesOperator(std::string_view name, const Node& node);

}  // namespace quantd

#endif  // QUANTD_ENGINE_GRAPH_OPERATOR_NAMES_H_
