// Walks over ONNX's protobuf, at any depth.
#ifndef QUANTD_ENGINE_ONNX_WALK_H_
#define QUANTD_ENGINE_ONNX_WALK_H_

#include <functional>

#include "absl/status/status.h"
#include "onnx/onnx_pb.h"

namespace quantd {

// Visits the nodes of every graph and local function, outer ones first.
void ForEachNode(onnx::ModelProto& model,
                 const std::function<void(onnx::NodeProto&)>& visit);

// Visits the main graph and every subgraph, outer ones first.
void ForEachGraph(onnx::ModelProto& model,
                  const std::function<void(onnx::GraphProto&)>& visit);

// Visits the attributes of those nodes, and the defaults of local functions.
void ForEachAttribute(onnx::ModelProto& model,
                      const std::function<void(onnx::AttributeProto&)>& visit);

// Visits every dense tensor, in initializers and attributes, until one fails.
absl::Status ForEachTensor(
    onnx::ModelProto& model,
    const std::function<absl::Status(onnx::TensorProto&)>& visit);

}  // namespace quantd

#endif  // QUANTD_ENGINE_ONNX_WALK_H_
