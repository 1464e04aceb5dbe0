// Computes an fp16 or bf16 model in float32, with casts at its inputs and
// outputs. CPUs lack the kernels, and Q/DQ only fuse with float32 scales.
//
// Not done in a model with sequences, whose elements are out of reach.
#include <algorithm>
#include <string_view>
#include <variant>

#include "absl/strings/str_cat.h"
#include "engine/graph/tensor_cast.h"
#include "engine/passes/passes.h"

namespace quantd {
namespace {

constexpr auto kSingle = static_cast<int64_t>(DType::kFloat32);

void Widen(DType half, DType& type) {
  if (type == half) type = DType::kFloat32;
}

void Widen(DType half, Tensor& tensor) {
  if (tensor.type() == half) tensor = *Cast(tensor, DType::kFloat32);
}

void WidenNodes(DType half, Graph& graph) {
  for (Node& node : graph.nodes) {
    for (auto& [name, attribute] : node.attributes) {
      if (auto* tensor = std::get_if<Tensor>(&attribute)) Widen(half, *tensor);
      auto* type = std::get_if<int64_t>(&attribute);
      if (type && *type == static_cast<int64_t>(half) &&
          (name == "to" || name == "dtype" || name == "output_dtype" ||
           name == "output_datatype")) {
        *type = kSingle;
      }
    }
    for (Graph& subgraph : node.subgraphs) {
      for (Port& port : subgraph.inputs) Widen(half, port.type.element);
      for (Port& port : subgraph.outputs) Widen(half, port.type.element);
      WidenNodes(half, subgraph);
    }
  }
}

bool CanWiden(DType half, const Model& model) {
  bool can = std::ranges::all_of(model.types, [](const auto& entry) {
    return entry.second.container.empty();
  });
  const GraphIndex index(model);

  // Such an output has to come from a node, to have a cast put after it.
  for (const Port& output : model.graph.outputs) {
    can &= output.type.element != half || index.Producer(output.name);
  }
  return can;
}

void CastAtEdges(DType half, Model& model) {
  Editor editor(model);
  const Graph& graph = model.graph;
  for (const Port& input : graph.inputs) {
    if (input.type.element != half) continue;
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
    if (output.type.element != half) continue;
    const Node& producer = *editor.Producer(output.name);
    const std::string wide =
        editor.RenameOutput(producer, output.name, "_float32");
    editor.ReplaceUses(output.name, wide);
    editor.InsertAfter(
        producer,
        {"Cast", {wide}, {output.name}, {{"to", static_cast<int64_t>(half)}}});
  }
}

// The casts come first in the graph. ONNX Runtime then runs each just before
// its reader, and not all of them before any.
void CastForEachReader(DType half, Model& model) {
  Editor editor(model);
  editor.ForEach([&](const Node& node) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const std::string input = node.inputs[i];
      if (!editor.Constant(input, half)) continue;
      editor.SetInput(
          node, i,
          editor.ComputeBefore(editor.GraphOf(node)->nodes.front(),
                               absl::StrCat(input, "_float32"),
                               {"Cast", {input}, {}, {{"to", kSingle}}}));
    }
  });
}

}  // namespace

void WidenHalfPrecision(Model& model, DType half, int64_t most_elements) {
  if (!CanWiden(half, model)) return;
  for (auto& [name, constant] : model.constants) {
    if (constant.size() <= most_elements) Widen(half, constant);
  }
  std::set<std::string> singles;
  size_t halves = 0;
  for (auto& [name, type] : model.types) {
    if (type.element == DType::kFloat32) singles.insert(name);
    halves += type.element == half ? 1 : 0;
    Widen(half, type.element);
  }
  if (halves > singles.size() / 2) model.float32_by_design = std::move(singles);
  WidenNodes(half, model.graph);
  CastAtEdges(half, model);
  CastForEachReader(half, model);
  for (const auto* ports : {&model.graph.inputs, &model.graph.outputs}) {
    for (const Port& port : *ports) {
      model.types[port.name].element = port.type.element;
    }
  }
}

}  // namespace quantd
