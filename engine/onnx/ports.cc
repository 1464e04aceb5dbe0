#include "engine/onnx/ports.h"

#include <algorithm>
#include <cmath>

#include "absl/container/flat_hash_set.h"
#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "engine/graph/graph_index.h"
#include "engine/onnx/export.h"
#include "engine/onnx/types.h"
#include "engine/onnx/walk.h"

namespace quantd {
namespace {

// Inference reads the values of small constants only, such as shapes.
constexpr size_t kMaxReadBytes = 1024;

onnx::ValueInfoProto DeclarationOf(const Port& port) {
  onnx::ValueInfoProto info;
  CHECK(info.ParseFromString(port.declaration));
  return info;
}

// The model with inputs in place of its weights, which need not be copied then,
// and without its outputs, whose declared shapes may be stale.
Model Skeleton(Model model) {
  model.graph.outputs.clear();
  absl::erase_if(model.constants, [&](const auto& constant) {
    const auto& [name, tensor] = constant;
    if (tensor.bytes().size() <= kMaxReadBytes) return false;
    onnx::ValueInfoProto info;
    *info.mutable_type() = TensorType(tensor.type(), tensor.shape());
    model.graph.inputs.push_back(
        {name, {tensor.type()}, info.SerializeAsString()});
    return true;
  });
  return model;
}

// Whether ONNX's inference and ONNX Runtime may round a size differently.
bool HasDisputedSize(const GraphIndex& index, const Node& node) {
  if (node.Is("Resize")) {
    const Tensor* scales = index.Constant(node.Input(2));
    const Node* maker = index.Producer(node.Input(2));
    if (!scales && maker) scales = maker->Find<Tensor>("value");
    // A size times a short binary fraction is exact in any precision.
    return scales &&
           std::ranges::any_of(scales->values<float>(), [](float scale) {
             return std::fmod(scale, 1.0F / 256) != 0;
           });
  }
  if (node.Get<int64_t>("ceil_mode", 0) == 0) return false;
  // They disagree on a last window that starts past the end of the input.
  const auto largest = [&](std::string_view name, int64_t least) {
    for (const int64_t value : node.Get<Shape>(name, {})) {
      least = std::max(least, value);
    }
    return least;
  };
  return std::ranges::any_of(
      node.Get<Shape>("kernel_shape", {}), [&](int64_t size) {
        return largest("strides", 1) + largest("pads", 0) > size;
      });
}

// The values whose sizes may follow from a disputed one.
absl::flat_hash_set<std::string> DisputedValues(const Model& model) {
  const GraphIndex index(model);
  absl::flat_hash_set<std::string> disputed;
  for (const Node& outer : model.graph.nodes) {
    bool follows = false;
    const auto visit = [&](const Node& node) {
      follows |=
          HasDisputedSize(index, node) ||
          std::ranges::any_of(node.inputs, [&](const std::string& input) {
            return !input.empty() && disputed.contains(input);
          });
    };
    visit(outer);
    for (const Graph& subgraph : outer.subgraphs) ForEachNode(subgraph, visit);
    if (follows) disputed.insert(outer.outputs.begin(), outer.outputs.end());
  }
  return disputed;
}

Port PortOf(onnx::ValueInfoProto& info, bool is_disputed) {
  if (!info.type().has_tensor_type()) {
    return {info.name(), ReadType(info.type())};
  }
  auto& tensor = *info.mutable_type()->mutable_tensor_type();
  if (tensor.has_shape()) {
    for (auto& axis : *tensor.mutable_shape()->mutable_dim()) {
      if (axis.dim_param().starts_with("unk__") ||
          (is_disputed && axis.has_dim_value())) {
        axis.clear_value();
      }
    }
  }
  return {info.name(), ReadType(info.type()), info.SerializeAsString()};
}

}  // namespace

void FixShape(const Shape& shape, Port& port) {
  onnx::ValueInfoProto info = DeclarationOf(port);
  *info.mutable_type() = TensorType(port.type.element, shape);
  port.declaration = info.SerializeAsString();
  port.type.shape = shape;
}

std::string TypeNameOf(const Port& port) {
  if (port.type.container.empty()) return DTypeName(port.type.element);
  const onnx::TypeProto type = DeclarationOf(port).type();
  if (type.has_sequence_type()) return "sequence";
  if (type.has_map_type()) return "map";
  return type.has_optional_type() ? "optional" : "unknown";
}

std::optional<std::vector<std::string>> AxesOf(const Port& port) {
  const onnx::ValueInfoProto info = DeclarationOf(port);
  if (!info.type().tensor_type().has_shape()) return std::nullopt;
  std::vector<std::string> axes;
  for (const auto& axis : info.type().tensor_type().shape().dim()) {
    if (axis.has_dim_value() && axis.dim_value() >= 0) {
      axes.push_back(absl::StrCat(axis.dim_value()));
    } else {
      axes.push_back(axis.dim_param().empty() ? "?" : axis.dim_param());
    }
  }
  return axes;
}

absl::StatusOr<absl::flat_hash_map<std::string, Port>> InferPorts(
    const Model& model) {
  ASSIGN_OR_RETURN(const ModelFiles files, ExportModel(Skeleton(model)));
  onnx::ModelProto proto;
  CHECK(proto.ParseFromString(files.onnx.view()));
  // Some exporters write -1 for a dynamic size, which inference would add to.
  for (onnx::ValueInfoProto& input : *proto.mutable_graph()->mutable_input()) {
    if (!input.type().tensor_type().has_shape()) continue;
    auto& shape = *input.mutable_type()->mutable_tensor_type()->mutable_shape();
    for (auto& axis : *shape.mutable_dim()) {
      if (axis.dim_value() < 0) axis.clear_value();
    }
  }
  RETURN_IF_ERROR(InferTypes(proto));
  const absl::flat_hash_set<std::string> disputed = DisputedValues(model);
  absl::flat_hash_map<std::string, Port> ports;
  ForEachGraph(proto, [&](onnx::GraphProto& graph) {
    for (auto* infos : {graph.mutable_value_info(), graph.mutable_input(),
                        graph.mutable_output()}) {
      for (onnx::ValueInfoProto& info : *infos) {
        if (!info.has_type()) continue;
        ports[info.name()] = PortOf(info, disputed.contains(info.name()));
      }
    }
  });
  return ports;
}

}  // namespace quantd
