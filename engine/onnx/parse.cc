#include "engine/onnx/parse.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "absl/status/status_macros.h"
#include "common/limits.h"
#include "engine/base/invalid.h"
#include "engine/onnx/nodes.h"
#include "engine/onnx/tensor_proto.h"
#include "engine/onnx/walk.h"

namespace quantd {
namespace {

using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

// Counts the nodes that inlining would give, without inlining: a few nested
// functions can stand for billions.
class SizeCheck {
 public:
  explicit SizeCheck(const onnx::ModelProto& model) {
    for (const onnx::FunctionProto& function : model.functions()) {
      functions_[{function.domain(), function.name(), function.overload()}] =
          &function;
    }
  }

  absl::Status Add(const Nodes& nodes, int depth, int subgraph_depth) {
    if (subgraph_depth > kMaxSubgraphDepth) {
      return Invalid("subgraphs nest deeper than the limit of ",
                     kMaxSubgraphDepth);
    }
    if (depth > kMaxNestingDepth) {
      return Invalid("subgraphs and functions nest deeper than the limit of ",
                     kMaxNestingDepth, ", or a function calls itself");
    }
    for (const onnx::NodeProto& node : nodes) {
      if (++count_ > kMaxNodes) {
        return Invalid("the model has more nodes than the limit of ",
                       kMaxNodes);
      }
      for (const onnx::AttributeProto& attribute : node.attribute()) {
        if (attribute.has_g()) {
          RETURN_IF_ERROR(
              Add(attribute.g().node(), depth + 1, subgraph_depth + 1));
        }
      }
      const auto called =
          functions_.find({node.domain(), node.op_type(), node.overload()});
      if (called != functions_.end()) {
        RETURN_IF_ERROR(Add(called->second->node(), depth + 1, subgraph_depth));
      }
    }
    return absl::OkStatus();
  }

 private:
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>,
           const onnx::FunctionProto*>
      functions_;
  uint64_t count_ = 0;
};

// No operator takes these, so nothing here looks inside them.
absl::Status RefuseUncheckedGraphs(const onnx::ModelProto& model) {
  for (const onnx::FunctionProto& function : model.functions()) {
    if (std::ranges::any_of(function.attribute_proto(),
                            &onnx::AttributeProto::has_g)) {
      return Invalid("function '", function.name(),
                     "' has a graph as a default, which is not supported");
    }
  }
  return absl::OkStatus();
}

absl::Status Densify(onnx::AttributeProto& attribute,
                     const ExternalData& external) {
  if (attribute.graphs_size() + attribute.sparse_tensors_size() > 0) {
    return Invalid(
        "attribute '", attribute.name(),
        "' is a list of graphs or sparse tensors, which no operator takes");
  }
  if (!attribute.has_sparse_tensor()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Tensor dense,
                   TakeTensor(*attribute.mutable_sparse_tensor(), external));
  attribute.Clear();
  attribute.set_name("value");  // Only Constant takes a sparse tensor.
  attribute.set_type(onnx::AttributeProto::TENSOR);
  WriteTensor(dense, *attribute.mutable_t());
  return absl::OkStatus();
}

absl::Status Densify(onnx::GraphProto& graph, const ExternalData& external) {
  for (auto& sparse : *graph.mutable_sparse_initializer()) {
    ASSIGN_OR_RETURN(const Tensor dense, TakeTensor(sparse, external));
    onnx::TensorProto& initializer = *graph.add_initializer();
    initializer.set_name(sparse.values().name());
    WriteTensor(dense, initializer);
  }
  graph.clear_sparse_initializer();
  return absl::OkStatus();
}

absl::Status Densify(onnx::ModelProto& model, const ExternalData& external) {
  absl::Status status;
  const auto densify = [&](auto& part) {
    if (status.ok()) status = Densify(part, external);
  };
  ForEachAttribute(model, densify);
  ForEachGraph(model, densify);
  return status;
}

void UseShortDomainName(onnx::ModelProto& model) {
  for (onnx::OperatorSetIdProto& opset : *model.mutable_opset_import()) {
    if (opset.domain() == "ai.onnx") opset.clear_domain();
  }
  ForEachNode(model, [](onnx::NodeProto& node) {
    if (node.domain() == "ai.onnx") node.clear_domain();
  });
}

// From kMaxOpset to kMaxLoweredOpset, ONNX added operators and types, which a
// runtime refuses by name, and allowed what had been errors. Only these two
// attributes could change what an older operator gives.
absl::Status LowerOpset(onnx::ModelProto& model) {
  const int64_t opset = StandardOpset(model);
  if (opset <= kMaxOpset) return absl::OkStatus();
  if (opset > kMaxLoweredOpset) {
    return Invalid("the model has opset ", opset,
                   ", and the newest supported is ", kMaxLoweredOpset);
  }
  absl::Status status;
  int64_t lowered = kMaxOpset;
  ForEachNode(model, [&](onnx::NodeProto& node) {
    if (!node.domain().empty()) return;
    // The linked runtime has these two, which came next.
    if (node.op_type() == "BitCast" || node.op_type() == "CumProd") {
      lowered = kMaxOpset + 1;
    }
    if (node.op_type() == "Range") RemoveAttribute(node, "stash_type");
    if (node.op_type() != "SpaceToDepth") return;
    if (const auto* mode = FindAttribute(node, "mode");
        mode && mode->s() != "DCR") {
      status.Update(
          Invalid("node '", node.name(),
                  "' (SpaceToDepth) has a mode that came after opset ",
                  kMaxOpset, ", which nothing here can run"));
    }
    RemoveAttribute(node, "mode");
  });
  const auto lower = [&](auto& body) {
    for (onnx::OperatorSetIdProto& entry : *body.mutable_opset_import()) {
      if (entry.domain().empty()) entry.set_version(lowered);
    }
  };
  lower(model);
  std::ranges::for_each(*model.mutable_functions(), lower);
  return status;
}

}  // namespace

absl::StatusOr<onnx::ModelProto> ParseModel(const ModelFiles& files) {
  if (files.onnx.size() > kMaxOnnxFileBytes) {
    return Invalid(
        "an ONNX file must be under 2 GiB; save the weights as external data");
  }
  if (files.TotalBytes() > kMaxModelBytes) {
    return Invalid("the model has ", files.TotalBytes(),
                   " bytes, over the limit of ", kMaxModelBytes / kGiB, " GiB");
  }
  onnx::ModelProto model;
  if (!model.ParseFromString(files.onnx.view()) || !model.has_graph() ||
      !model.has_ir_version()) {
    return Invalid(
        "expected an ONNX model, but its ", files.onnx.size(),
        " bytes do not parse as one. Is it truncated, or in another format?");
  }
  files.onnx.DropPages();
  UseShortDomainName(model);
  RETURN_IF_ERROR(LowerOpset(model));
  // Newer IR versions only add to what opsets past kMaxOpset can use.
  model.set_ir_version(std::min(model.ir_version(), kMaxIrVersion));
  model.clear_training_info();
  RETURN_IF_ERROR(RefuseUncheckedGraphs(model));
  RETURN_IF_ERROR(SizeCheck(model).Add(model.graph().node(), 0, 0));
  RETURN_IF_ERROR(Densify(model, files.external_data));
  return model;
}

int64_t StandardOpset(const onnx::ModelProto& model) {
  int64_t version = 0;
  for (const onnx::OperatorSetIdProto& opset : model.opset_import()) {
    if (opset.domain().empty()) version = opset.version();
  }
  return version;
}

}  // namespace quantd
