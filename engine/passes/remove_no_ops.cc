// Removes Identity, Dropout outside training, a Cast to the same type and a
// Resize by 1.
// One stays where it is all that gives a graph's output its name.
#include <algorithm>
#include <string>

#include "engine/passes/passes.h"

namespace quantd {
namespace {

bool IsNoOp(const GraphIndex& index, const Node& node) {
  if (node.Is("Cast")) {
    return static_cast<int64_t>(index.TypeOf(node.inputs[0]).element) ==
           node.Get<int64_t>("to", -1);
  }
  if (node.Is("Resize")) {
    const Tensor* scales = index.Constant(node.Input(2), DType::kFloat32);
    return scales && scales->size() > 0 &&
           node.Get<std::string>("coordinate_transformation_mode", "") ==
               "asymmetric" &&
           std::ranges::count(scales->values<float>(), 1) == scales->size();
  }
  if (node.Is("Dropout")) {
    const Tensor* training = index.Constant(node.Input(2), DType::kBool);
    const bool off = node.Input(2).empty() ||
                     (training && training->bytes() == std::string(1, '\0'));
    return off && (node.outputs.size() < 2 || !index.IsUsed(node.outputs[1]));
  }
  // ONNX Runtime converts between optional and plain types at an Identity.
  return node.Is("Identity") && index.TypeOf(node.inputs[0]).container.empty();
}

}  // namespace

void RemoveNoOps(Editor& editor) {
  editor.ForEach([&](const Node& node) {
    if (!IsNoOp(editor, node)) return;
    const std::string& input = node.inputs[0];
    const std::string& output = node.outputs[0];
    if (!editor.IsOutput(output)) {
      editor.ReplaceUses(output, input);
      editor.Remove(node);
    } else if (editor.SoleConsumer(input) &&
               editor.Producer(input)->outputs[0] == input) {
      editor.Absorb(*editor.Producer(input), node);
    }
  });
}

}  // namespace quantd
