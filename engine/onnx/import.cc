#include "engine/onnx/import.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "engine/base/invalid.h"
#include "engine/graph/unique_names.h"
#include "engine/onnx/import_steps.h"
#include "engine/onnx/parse.h"
#include "engine/onnx/tensor_proto.h"
#include "engine/onnx/types.h"
#include "engine/onnx/walk.h"

namespace quantd {
namespace {

// Shape inference reads small tensors, such as the target of a Reshape.
constexpr size_t kMaxInlineBytes = 1024;

std::vector<Port> ReadPorts(
    const google::protobuf::RepeatedPtrField<onnx::ValueInfoProto>& infos) {
  std::vector<Port> ports;
  for (const onnx::ValueInfoProto& info : infos) {
    ports.push_back(
        {info.name(), ReadType(info.type()), info.SerializeAsString()});
  }
  return ports;
}

void DropInitializersFromInputs(onnx::GraphProto& graph) {
  absl::flat_hash_set<std::string_view> initializers;
  for (const auto& tensor : graph.initializer()) {
    initializers.insert(tensor.name());
  }
  google::protobuf::erase_if(*graph.mutable_input(),
                             [&](const onnx::ValueInfoProto& input) {
                               return initializers.contains(input.name());
                             });
}

std::string Metadata(const onnx::ModelProto& model) {
  onnx::ModelProto metadata = model;
  metadata.clear_opset_import();
  metadata.clear_functions();
  onnx::GraphProto& graph = *metadata.mutable_graph();
  graph.clear_node();
  graph.clear_initializer();
  graph.clear_input();
  graph.clear_output();
  graph.clear_value_info();
  graph.clear_quantization_annotation();  // It names tensors that may go.
  return metadata.SerializeAsString();
}

// Checks every tensor, and swaps each large one for a reference into the map
// returned, so that ONNX's tools neither copy weights nor see a real location.
absl::StatusOr<ExternalData> DetachWeights(onnx::ModelProto& model,
                                           const ExternalData& external) {
  ExternalData weights;
  RETURN_IF_ERROR(
      ForEachTensor(model, [&](onnx::TensorProto& proto) -> absl::Status {
        ASSIGN_OR_RETURN(const Tensor tensor, TakeTensor(proto, external));
        if (tensor.bytes().size() <= kMaxInlineBytes ||
            tensor.type() == DType::kString) {
          WriteTensor(tensor, proto);
          return absl::OkStatus();
        }
        const std::string key = absl::StrCat("#", weights.size());
        weights[key] = tensor.shared_bytes();
        WriteExternalTensor(tensor, key, 0, proto);
        return absl::OkStatus();
      }));
  return weights;
}

// Declared shapes are often stale, as after a batch axis was made dynamic by
// hand. Runtimes overlook that, while ONNX's inference would stop at it.
void ForgetDeclaredShapes(onnx::ModelProto& model) {
  const auto forget = [](auto& infos) {
    for (onnx::ValueInfoProto& info : infos) {
      if (info.type().has_tensor_type()) {
        info.mutable_type()->mutable_tensor_type()->clear_shape();
      }
    }
  };
  forget(*model.mutable_graph()->mutable_output());
  ForEachGraph(model, [&](onnx::GraphProto& graph) {
    forget(*graph.mutable_value_info());
  });
}

// A few bytes of ConstantOfShape or Expand can stand for terabytes, which a
// runtime would try to allocate while it loads the model.
absl::Status CheckComputedSizes(const Model& model) {
  absl::Status status;
  ForEachNode(model.graph, [&](const Node& node) {
    for (const std::string& output : node.outputs) {
      const auto type = model.types.find(output);
      if (type == model.types.end() || !type->second.shape ||
          BitWidth(type->second.element) == 0) {
        continue;
      }
      Shape least = *type->second.shape;
      std::ranges::replace_if(least, [](int64_t size) { return size < 0; }, 1);
      const absl::StatusOr<uint64_t> size =
          CheckedByteSize(type->second.element, least);
      if (size.ok()) continue;
      status.Update(Invalid("the output of ", Describe(node), " ",
                            size.status().message()));
    }
  });
  return status;
}

class Reader {
 public:
  Reader(const ExternalData& weights, Model& model)
      : weights_(weights), model_(model) {}

  absl::Status Read(onnx::ModelProto& proto) {
    // Invented names must not take one that a later node has.
    ForEachNode(proto, [&](const onnx::NodeProto& node) {
      node_names_.Reserve(node.name());
    });
    for (const auto& opset : proto.opset_import()) {
      model_.opsets[opset.domain()] = opset.version();
    }
    ASSIGN_OR_RETURN(model_.graph, ReadGraph(*proto.mutable_graph()));
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<Graph> ReadGraph(onnx::GraphProto& proto) {
    DropInitializersFromInputs(proto);
    Graph graph{.name = proto.name(),
                .inputs = ReadPorts(proto.input()),
                .outputs = ReadPorts(proto.output())};
    for (const auto* infos :
         {&proto.value_info(), &proto.output(), &proto.input()}) {
      for (const onnx::ValueInfoProto& info : *infos) {
        model_.types[info.name()] = ReadType(info.type());
      }
    }
    for (onnx::TensorProto& tensor : *proto.mutable_initializer()) {
      ASSIGN_OR_RETURN(model_.constants[tensor.name()],
                       TakeTensor(tensor, weights_));
    }
    for (onnx::NodeProto& node : *proto.mutable_node()) {
      ASSIGN_OR_RETURN(graph.nodes.emplace_back(), ReadNode(node));
    }
    return graph;
  }

  absl::StatusOr<Node> ReadNode(onnx::NodeProto& proto) {
    Node node{.op = proto.op_type(),
              .inputs = {proto.input().begin(), proto.input().end()},
              .outputs = {proto.output().begin(), proto.output().end()},
              .name = proto.name(),
              .domain = proto.domain()};
    if (node.name.empty()) {
      node.name = node_names_.Make(absl::StrCat(node.op, "_", proto.output(0)));
    } else if (!seen_names_.insert(node.name).second) {
      node.origins.push_back(node.name);
      node.name = node_names_.Make(node.name);
    }
    node.origins.push_back(node.name);
    if (!proto.doc_string().empty() && proto.doc_string() != proto.name()) {
      node.origins.push_back(proto.doc_string());  // See InlineFunctions.
    }
    for (onnx::AttributeProto& attribute : *proto.mutable_attribute()) {
      if (attribute.has_g()) {
        ASSIGN_OR_RETURN(node.subgraphs.emplace_back(),
                         ReadGraph(*attribute.mutable_g()));
        node.subgraphs.back().attribute = attribute.name();
      } else {
        ASSIGN_OR_RETURN(node.attributes[attribute.name()],
                         ReadAttribute(attribute));
      }
    }
    return node;
  }

  absl::StatusOr<Attribute> ReadAttribute(onnx::AttributeProto& proto) {
    switch (proto.type()) {
      case onnx::AttributeProto::INT:
        return proto.i();
      case onnx::AttributeProto::FLOAT:
        return proto.f();
      case onnx::AttributeProto::STRING:
        return proto.s();
      case onnx::AttributeProto::INTS:
        return Shape(proto.ints().begin(), proto.ints().end());
      case onnx::AttributeProto::FLOATS:
        return std::vector<float>(proto.floats().begin(), proto.floats().end());
      case onnx::AttributeProto::TENSOR:
        return TakeTensor(*proto.mutable_t(), weights_);
      default:
        for (onnx::TensorProto& listed : *proto.mutable_tensors()) {
          ASSIGN_OR_RETURN(const Tensor tensor, TakeTensor(listed, weights_));
          WriteTensor(tensor, listed);
        }
        return OpaqueAttribute{proto.SerializeAsString()};
    }
  }

  const ExternalData& weights_;
  Model& model_;
  UniqueNames node_names_;
  absl::flat_hash_set<std::string> seen_names_;
};

}  // namespace

absl::StatusOr<Model> ImportModel(const ModelFiles& files, int64_t min_opset,
                                  ModelFiles* detached) {
  ASSIGN_OR_RETURN(onnx::ModelProto proto, ParseModel(files));
  ASSIGN_OR_RETURN(const ExternalData weights,
                   DetachWeights(proto, files.external_data));
  if (detached) *detached = {SharedBytes(proto.SerializeAsString()), weights};
  // The versions that came with these two opsets.
  proto.set_ir_version(std::max<int64_t>(
      proto.ir_version(), min_opset < kWideIntegerOpset ? 8 : 10));
  DropInitializersFromInputs(*proto.mutable_graph());

  Model model;
  model.metadata = Metadata(proto);
  std::vector<Port> inputs = ReadPorts(proto.graph().input());
  std::vector<Port> outputs = ReadPorts(proto.graph().output());

  RETURN_IF_ERROR(InlineFunctions(proto));
  RETURN_IF_ERROR(ValidateAndSort(proto));
  ForgetDeclaredShapes(proto);
  RETURN_IF_ERROR(InferTypes(proto));
  // The rewrites of old operators emit the first of these.
  for (const int64_t opset : {kMinOpset, min_opset}) {
    if (StandardOpset(proto) >= opset) continue;
    RETURN_IF_ERROR(UpgradeOpset(proto, opset));
    RETURN_IF_ERROR(ValidateAndSort(proto));
    RETURN_IF_ERROR(InferTypes(proto));
  }
  RETURN_IF_ERROR(Reader(weights, model).Read(proto));
  RETURN_IF_ERROR(CheckComputedSizes(model));

  // The interface goes back out as it was declared, not as it was inferred.
  model.graph.inputs = std::move(inputs);
  model.graph.outputs = std::move(outputs);
  return model;
}

}  // namespace quantd
