#include "engine/stage_dumps.h"

#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "engine/graph/editor.h"
#include "engine/graph/export.h"
#include "engine/passes/passes.h"
#include "engine/quantize/layers.h"
#include "engine/quantize/realize.h"

namespace quantd {
namespace {

// "STAGE_IMPORT" is "import".
std::string Word(std::string_view enum_name) {
  return absl::AsciiStrToLower(enum_name.substr(enum_name.find('_') + 1));
}

void MarkGrid(Editor& editor, const Node& node, int position,
              const v1::TensorPlan& grid) {
  const std::string input = node.inputs[position];
  editor.SetInput(
      node, position,
      editor.ComputeBefore(
          node, absl::StrCat(input, "_grid"),
          {.op = "Identity",
           .inputs = {input},
           .note = absl::StrCat(DTypeName(static_cast<DType>(grid.type())),
                                " from ", grid.min(), " to ", grid.max(),
                                grid.has_axis() ? ", by channel" : "")}));
}

Model Marked(Model model, const PlanIndex& plan, bool with_grids) {
  Editor editor(model);
  for (const Layer& layer : FindLayers(editor, plan.rules)) {
    const v1::LayerPlan& decided = *plan.layers.at(layer.node->name);
    for (const Node* node : layer.Nodes()) {
      editor.Update(*node, [&](Node& edited) {
        edited.note = absl::StrCat(
            "Layer ", decided.name(), ": ",
            Word(v1::Precision_Name(decided.precision())),
            decided.reason().empty() ? "" : ", since ", decided.reason());
      });
    }
    if (!with_grids) continue;
    for (int i = 0; i < decided.inputs_size(); ++i) {
      MarkGrid(editor, *layer.node, layer.activations[i],
               *plan.activations.at(decided.inputs(i)));
    }
    for (int i = 0; i < decided.weights_size(); ++i) {
      MarkGrid(editor, *layer.node, layer.weights[i].position,
               decided.weights(i));
    }
  }
  return model;
}

}  // namespace

absl::Status StageDumps::Add(v1::Stage stage, const Model& model) {
  if (!enabled_) return absl::OkStatus();
  Model copy = model;
  {
    Editor editor(copy);
    ExpandGelu(editor);
  }
  if (stage > v1::STAGE_IMPORT) RemoveDeadCode(copy);
  ASSIGN_OR_RETURN(ModelFiles files, ExportModel(copy));
  dumps_.push_back(
      {absl::StrCat(static_cast<int>(stage), "-", Word(v1::Stage_Name(stage))),
       std::move(files)});
  return absl::OkStatus();
}

absl::Status StageDumps::Add(v1::Stage stage, const Model& model,
                             const v1::Plan& plan) {
  if (!enabled_) return absl::OkStatus();
  if (stage < v1::STAGE_CALIBRATE) {
    return Add(stage,
               Marked(model, PlanIndex(plan), stage == v1::STAGE_ANNOTATE));
  }
  PlanIndex simulated(plan);
  simulated.format = v1::FORMAT_SIMULATED;
  ASSIGN_OR_RETURN(const Model rounded, Realize(model, simulated));
  return Add(stage, rounded);
}

}  // namespace quantd
