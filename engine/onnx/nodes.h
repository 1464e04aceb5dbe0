// Reads and writes nodes in ONNX's protobuf.
#ifndef QUANTD_ENGINE_ONNX_NODES_H_
#define QUANTD_ENGINE_ONNX_NODES_H_

#include <initializer_list>
#include <string>
#include <string_view>

#include "engine/graph/tensor.h"
#include "onnx/onnx_pb.h"

namespace quantd {

// Null if the node has none of that name.
const onnx::AttributeProto* FindAttribute(const onnx::NodeProto& node,
                                          std::string_view name);
void SetAttribute(onnx::NodeProto& node, const onnx::AttributeProto& value);
void RemoveAttribute(onnx::NodeProto& node, std::string_view name);

onnx::NodeProto& AddNode(onnx::GraphProto& graph, const char* op,
                         std::initializer_list<std::string> inputs,
                         const std::string& output);
// Adds a Constant node, and gives `name` back.
std::string AddConstant(onnx::GraphProto& graph, const std::string& name,
                        const Tensor& value);

}  // namespace quantd

#endif  // QUANTD_ENGINE_ONNX_NODES_H_
