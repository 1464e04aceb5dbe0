#include "engine/onnx/nodes.h"

#include <algorithm>

#include "engine/onnx/tensor_proto.h"

namespace quantd {

const onnx::AttributeProto* FindAttribute(const onnx::NodeProto& node,
                                          std::string_view name) {
  const auto found =
      std::ranges::find(node.attribute(), name, &onnx::AttributeProto::name);
  return found == node.attribute().end() ? nullptr : &*found;
}

void SetAttribute(onnx::NodeProto& node, const onnx::AttributeProto& value) {
  RemoveAttribute(node, value.name());
  *node.add_attribute() = value;
}

void RemoveAttribute(onnx::NodeProto& node, std::string_view name) {
  google::protobuf::erase_if(*node.mutable_attribute(),
                             [&](const onnx::AttributeProto& attribute) {
                               return attribute.name() == name;
                             });
}

onnx::NodeProto& AddNode(onnx::GraphProto& graph, const char* op,
                         std::initializer_list<std::string> inputs,
                         const std::string& output) {
  onnx::NodeProto& node = *graph.add_node();
  node.set_op_type(op);
  node.mutable_input()->Add(inputs.begin(), inputs.end());
  node.add_output(output);
  return node;
}

std::string AddConstant(onnx::GraphProto& graph, const std::string& name,
                        const Tensor& value) {
  onnx::AttributeProto& attribute =
      *AddNode(graph, "Constant", {}, name).add_attribute();
  attribute.set_name("value");
  attribute.set_type(onnx::AttributeProto::TENSOR);
  WriteTensor(value, *attribute.mutable_t());
  return name;
}

}  // namespace quantd
