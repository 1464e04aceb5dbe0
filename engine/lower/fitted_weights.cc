#include "engine/lower/realize.h"
#include "engine/passes/passes.h"

namespace quantd {
namespace {

void Install(const FittedLayer& fitted, const Layer& layer,
             const LayerChoice& choice, Editor& editor) {
  const Node& node = *layer.node;
  if (fitted.weights.size() > 0) {
    const Encoding grid =
        choice.weights[0].Unlevelled(choice.output_channel_factors);
    const Tensor integers(grid.type, editor.Constant(node.inputs[1])->shape(),
                          fitted.weights);
    editor.SetInput(node, 1,
                    editor.AddConstant(absl::StrCat(node.inputs[1], "_refined"),
                                       grid.Dequantize(integers)));
  }
  if (fitted.bias.empty()) return;
  const Node& reader = layer.bias_add ? *layer.bias_add : node;
  editor.SetInput(reader,
                  layer.bias_add ? reader.inputs[0] == node.outputs[0] : 2,
                  editor.AddConstant(absl::StrCat(node.name, "_corrected_bias"),
                                     Tensor::Vector(fitted.bias)));
}

}  // namespace

Model WithFittedWeights(Model model, const Plan& plan,
                        const WeightStore& fitted) {
  if (fitted.empty()) return model;
  {
    Editor editor(model);
    for (const Layer& layer : FindLayers(editor, plan.target())) {
      const auto found = fitted.find(layer.id());
      if (found != fitted.end()) {
        Install(found->second, layer, plan[layer], editor);
      }
    }
  }
  RemoveDeadCode(model);
  return model;
}

}  // namespace quantd
