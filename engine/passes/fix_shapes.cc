// One run shows every tensor's shape. It is the same in all runs, unless values
// that are computed from the data decide it.
#include <algorithm>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "engine/graph/operators.h"
#include "engine/onnx/ports.h"
#include "engine/passes/passes.h"
#include "engine/runtime/executor.h"

namespace quantd {
namespace {

bool ReadsOnlyShape(const Node& node) {
  return node.Is("Shape") || node.Is("Size");
}

// The inputs from this one on decide the output's shape by their values.
size_t FirstShapingInput(const Node& node) {
  static const auto& all = *new OperatorSet(
      "Compress ConstantOfShape NonMaxSuppression NonZero Range Unique");
  static const auto& later = *new OperatorSet(
      "Expand OneHot Pad Reshape Resize Slice Split Squeeze Tile TopK "
      "Unsqueeze");
  if (all.Has(node)) return 0;
  return later.Has(node) || node.op.starts_with("Reduce") ? 1
                                                          : node.inputs.size();
}

// The main graph's nodes whose outputs have fixed shapes.
std::vector<const Node*> NodesOfFixedShape(const Model& model) {
  absl::flat_hash_set<std::string> known = {""};  // Even in their values.
  for (const auto& [name, constant] : model.constants) known.insert(name);
  absl::flat_hash_set<std::string> fixed = known;
  for (const Port& input : model.graph.inputs) fixed.insert(input.name);
  std::vector<const Node*> nodes;
  for (const Node& node : model.graph.nodes) {
    const auto are_in = [&](const auto& values, size_t first) {
      return std::all_of(
          node.inputs.begin() + std::min(first, node.inputs.size()),
          node.inputs.end(),
          [&](const std::string& input) { return values.contains(input); });
    };
    if (!node.subgraphs.empty() || !are_in(fixed, 0) ||
        !are_in(known, FirstShapingInput(node))) {
      continue;
    }
    nodes.push_back(&node);
    fixed.insert(node.outputs.begin(), node.outputs.end());
    if (ReadsOnlyShape(node) ||
        (are_in(known, 0) && !DrawsRandomNumbers(node))) {
      known.insert(node.outputs.begin(), node.outputs.end());
    }
  }
  return nodes;
}

}  // namespace

absl::Status FixShapes(const std::vector<Value>& sample, Model& model) {
  const std::vector<const Node*> nodes = NodesOfFixedShape(model);
  absl::flat_hash_set<std::string> watched;
  absl::flat_hash_map<std::string, Tensor> sizes;
  for (const Node* node : nodes) {
    watched.insert(node->outputs.begin(), node->outputs.end());
    if (ReadsOnlyShape(*node)) sizes[node->outputs[0]];
  }
  absl::flat_hash_map<std::string, ValueType> types;
  const Observer note = [&](const std::string& name, const Value& value) {
    if (!value.container) types[name] = {value.tensor.type(), value.shape()};
    if (sizes.contains(name)) sizes[name] = value.tensor;
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(Executor(model, watched).Run(sample, note).status());

  for (size_t i = 0; i < sample.size(); ++i) {
    Port& input = model.graph.inputs[i];
    FixShape(sample[i].shape(), input);
    model.types[input.name] = input.type;
  }
  for (Port& output : model.graph.outputs) {
    const auto type = types.find(output.name);
    if (type != types.end()) FixShape(*type->second.shape, output);
  }
  {
    Editor editor(model);
    for (const auto& [name, type] : types) editor.Declare(name, type);
    for (const auto& [name, constant] : sizes) {
      if (editor.IsOutput(name)) continue;
      editor.Remove(*editor.Producer(name));
      editor.DefineConstant(name, constant);
    }
    FoldConstants(editor);
    RemoveNoOps(editor);
  }
  RemoveDeadCode(model);
  // A branch that the shapes have decided on may read more of them.
  return InlineConstantIfs(model) ? FixShapes(sample, model) : absl::OkStatus();
}

}  // namespace quantd
