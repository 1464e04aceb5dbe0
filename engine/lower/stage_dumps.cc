#include "engine/lower/stage_dumps.h"

#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "engine/graph/editor.h"
#include "engine/lower/realize.h"
#include "engine/network/layers.h"
#include "engine/onnx/export.h"
#include "engine/passes/passes.h"

namespace quantd {
namespace {

// "STAGE_IMPORT" is "import".
std::string Word(std::string_view enum_name) {
  return absl::AsciiStrToLower(enum_name.substr(enum_name.find('_') + 1));
}

void MarkGrid(Editor& editor, const Node& node, size_t position,
              const Grid& grid) {
  const std::string input = node.inputs[position];
  editor.SetInput(node, position,
                  editor.ComputeBefore(
                      node, absl::StrCat(input, "_grid"),
                      {.op = "Identity",
                       .inputs = {input},
                       .note = absl::StrCat(DTypeName(grid.type), " from ",
                                            grid.min, " to ", grid.max,
                                            grid.axis ? ", by channel" : "")}));
}

Model Marked(Model model, const Plan& plan, bool with_grids) {
  Editor editor(model);
  for (const Layer& layer : FindLayers(editor, plan.target())) {
    const LayerChoice& choice = plan[layer];
    for (const Node* node : layer.Nodes()) {
      editor.Update(*node, [&](Node& edited) {
        edited.note = absl::StrCat("Layer ", layer.id(), ": ",
                                   Word(v1::Precision_Name(choice.precision)),
                                   choice.reason.empty() ? "" : ", since ",
                                   choice.reason);
      });
    }
    if (!with_grids) continue;
    for (size_t i = 0; i < choice.inputs.size(); ++i) {
      MarkGrid(editor, *layer.node, layer.activations[i],
               plan.activations.at(choice.inputs[i]));
    }
    for (size_t i = 0; i < choice.weights.size(); ++i) {
      MarkGrid(editor, *layer.node, layer.weights[i].position,
               choice.weights[i]);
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
                             const Plan& plan) {
  if (!enabled_) return absl::OkStatus();
  if (stage < v1::STAGE_CALIBRATE) {
    return Add(stage, Marked(model, plan, stage == v1::STAGE_ANNOTATE));
  }
  ASSIGN_OR_RETURN(const Model rounded,
                   Realize(model, plan, /*simulated=*/true));
  return Add(stage, rounded);
}

}  // namespace quantd
