#include "engine/onnx/node_list.h"

#include "engine/onnx/walk.h"

namespace quantd {

std::vector<Node> ListNodes(std::string_view onnx) {
  std::vector<Node> nodes;
  onnx::ModelProto model;
  if (!model.ParseFromString(onnx)) return nodes;
  ForEachNode(model, [&](const onnx::NodeProto& node) {
    nodes.push_back({.op = node.op_type(),
                     .outputs = {node.output().begin(), node.output().end()},
                     .name = node.name()});
  });
  return nodes;
}

}  // namespace quantd
