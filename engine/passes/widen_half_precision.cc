// Computes an fp16 model in float32, with casts at its inputs and outputs.
// CPUs have no fp16 kernels, and Q/DQ only fuse with float32 scales.
//
// Not done in a model with sequences, inside which fp16 is out of reach.
#include <algorithm>
#include <string_view>
#include <variant>

#include "absl/strings/str_cat.h"
#include "engine/graph/tensor_cast.h"
#include "engine/passes/passes.h"

namespace quantd {
namespace {

constexpr auto kHalf = static_cast<int64_t>(DType::kFloat16);
constexpr auto kSingle = static_cast<int64_t>(DType::kFloat32);

void Widen(DType& type) {
  if (type == DType::kFloat16) type = DType::kFloat32;
}

void Widen(Tensor& tensor) {
  if (tensor.type() == DType::kFloat16) tensor = *Cast(tensor, DType::kFloat32);
}

void WidenNodes(Graph& graph) {
  for (Node& node : graph.nodes) {
    for (auto& [name, attribute] : node.attributes) {
      if (auto* tensor = std::get_if<Tensor>(&attribute)) Widen(*tensor);
      auto* type = std::get_if<int64_t>(&attribute);
      if (type && *type == kHalf &&
          (name == "to" || name == "dtype" || name == "output_dtype" ||
           name == "output_datatype")) {
        *type = kSingle;
      }
    }
    for (Graph& subgraph : node.subgraphs) {
      for (Port& port : subgraph.inputs) Widen(port.type.element);
      for (Port& port : subgraph.outputs) Widen(port.type.element);
      WidenNodes(subgraph);
    }
  }
}

bool CanWiden(const Model& model) {
  bool can = std::ranges::all_of(model.types, [](const auto& entry) {
    return entry.second.container.empty();
  });
  const GraphIndex index(model);

  // An fp16 output has to come from a node, to have a cast put after it.
  for (const Port& output : model.graph.outputs) {
    can &=
        output.type.element != DType::kFloat16 || index.Producer(output.name);
  }
  return can;
}

void CastAtEdges(Model& model) {
  Editor editor(model);
  const Graph& graph = model.graph;
  for (const Port& input : graph.inputs) {
    if (input.type.element != DType::kFloat16) continue;
    const std::vector<const Node*> consumers = editor.Consumers(input.name);
    if (consumers.empty()) continue;
    const std::string wide = editor.ComputeBefore(
        graph.nodes.front(), absl::StrCat(input.name, "_float32"),
        {"Cast", {}, {}, {{"to", kSingle}}});
    model.types[wide].shape = input.type.shape;
    editor.ReplaceUses(input.name, wide);
    editor.SetInput(*editor.Producer(wide), 0, input.name);
  }
  for (const Port& output : graph.outputs) {
    if (output.type.element != DType::kFloat16) continue;
    const Node& producer = *editor.Producer(output.name);
    const std::string wide =
        editor.RenameOutput(producer, output.name, "_float32");
    editor.ReplaceUses(output.name, wide);
    editor.InsertAfter(producer,
                       {"Cast", {wide}, {output.name}, {{"to", kHalf}}});
  }
}

}  // namespace

void WidenHalfPrecision(Model& model) {
  if (!CanWiden(model)) return;
  for (auto& [name, constant] : model.constants) Widen(constant);
  for (auto& [name, type] : model.types) Widen(type.element);
  WidenNodes(model.graph);
  CastAtEdges(model);
  for (const auto* ports : {&model.graph.inputs, &model.graph.outputs}) {
    for (const Port& port : *ports) {
      model.types[port.name].element = port.type.element;
    }
  }
}

}  // namespace quantd
