#include "engine/onnx/walk.h"

#include <algorithm>

namespace quantd {
namespace {

// Protobuf's parser bounds the depth of this recursion.
void ForEachNodeIn(google::protobuf::RepeatedPtrField<onnx::NodeProto>& nodes,
                   const std::function<void(onnx::NodeProto&)>& visit) {
  for (onnx::NodeProto& node : nodes) {
    visit(node);
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) {
        ForEachNodeIn(*attribute.mutable_g()->mutable_node(), visit);
      }
    }
  }
}

}  // namespace

void ForEachNode(onnx::ModelProto& model,
                 const std::function<void(onnx::NodeProto&)>& visit) {
  ForEachNodeIn(*model.mutable_graph()->mutable_node(), visit);
  for (onnx::FunctionProto& function : *model.mutable_functions()) {
    ForEachNodeIn(*function.mutable_node(), visit);
  }
}

void ForEachGraph(onnx::ModelProto& model,
                  const std::function<void(onnx::GraphProto&)>& visit) {
  visit(*model.mutable_graph());
  ForEachNode(model, [&](onnx::NodeProto& node) {
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) visit(*attribute.mutable_g());
    }
  });
}

void ForEachAttribute(onnx::ModelProto& model,
                      const std::function<void(onnx::AttributeProto&)>& visit) {
  ForEachNode(model, [&](onnx::NodeProto& node) {
    std::ranges::for_each(*node.mutable_attribute(), visit);
  });
  for (onnx::FunctionProto& function : *model.mutable_functions()) {
    std::ranges::for_each(*function.mutable_attribute_proto(), visit);
  }
}

absl::Status ForEachTensor(
    onnx::ModelProto& model,
    const std::function<absl::Status(onnx::TensorProto&)>& visit) {
  absl::Status status;
  const auto visit_one = [&](onnx::TensorProto& tensor) {
    if (status.ok()) status = visit(tensor);
  };
  ForEachGraph(model, [&](onnx::GraphProto& graph) {
    std::ranges::for_each(*graph.mutable_initializer(), visit_one);
  });
  ForEachAttribute(model, [&](onnx::AttributeProto& attribute) {
    if (attribute.has_t()) visit_one(*attribute.mutable_t());
    std::ranges::for_each(*attribute.mutable_tensors(), visit_one);
  });
  return status;
}

}  // namespace quantd
