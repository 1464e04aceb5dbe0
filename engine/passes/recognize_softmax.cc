// e = Exp(x), or Exp(x - ReduceMax(x))
// e / ReduceSum(e)  ->  Softmax(x)
//
// Both reductions are over the same single axis.
#include <string>
#include <vector>

#include "engine/graph/match.h"
#include "engine/passes/passes.h"

namespace quantd {

void RecognizeSoftmax(Editor& editor) {
  editor.ForEach([&](const Node& node) {
    if (!node.Is("Div")) return;
    const std::string& powers = node.inputs[0];
    const Node* exp = editor.Producer(powers);
    const Node* sum = PrivateProducer(editor, node.inputs[1], "ReduceSum");
    const auto axis = sum ? MatchReducedAxis(editor, *sum) : std::nullopt;
    if (!exp || !exp->Is("Exp") || !axis || sum->inputs[0] != powers ||
        editor.IsOutput(powers) || editor.Consumers(powers).size() != 2) {
      return;
    }
    std::vector<const Node*> nodes = {exp, sum};
    std::string x = exp->inputs[0];
    const Node* sub = PrivateProducer(editor, x, "Sub");
    const Node* max =
        sub ? PrivateProducer(editor, sub->inputs[1], "ReduceMax") : nullptr;
    if (max && max->inputs[0] == sub->inputs[0] &&
        MatchReducedAxis(editor, *max) == axis) {
      x = sub->inputs[0];
      nodes.insert(nodes.begin(), {max, sub});
    }
    editor.Fuse(nodes, node, {"Softmax", {x}, {}, {{"axis", *axis}}});
  });
}

}  // namespace quantd
