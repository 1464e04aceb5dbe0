#include "engine/tasks/fit_to_target.h"

#include <algorithm>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "engine/base/invalid.h"
#include "engine/onnx/export.h"
#include "engine/onnx/ports.h"
#include "engine/passes/passes.h"
#include "engine/runtime/ort_session.h"

namespace quantd {
namespace {

absl::Status CheckSameShapes(const Sample& first, const SampleSet& samples,
                             const std::vector<Port>& inputs) {
  for (size_t index = 0; index < samples.size(); ++index) {
    ASSIGN_OR_RETURN(const Sample sample, samples.Load(index));
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Shape shape = sample.inputs[i].shape();
      if (shape == first.inputs[i].shape()) continue;
      return Invalid("input '", inputs[i].name, "' is ", ShapeText(shape),
                     " in ", samples.NameOf(index), ", and ",
                     ShapeText(first.inputs[i].shape()),
                     " in another sample. Pad all samples to one size");
    }
  }
  return absl::OkStatus();
}

// The runtime infers shapes also in branches that are meant for other sizes.
absl::Status CheckBranchesLoad(const Model& model) {
  if (std::ranges::all_of(model.graph.nodes, [](const Node& node) {
        return node.subgraphs.empty();
      })) {
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const ModelFiles files, ExportInPlace(model));
  return OrtSession::Load(files, OrtSession::Mode::kStock).status();
}

}  // namespace

absl::Status AssumeShapes(const InputShapes& shapes, Model& prepared) {
  for (const v1::InputShape& shape : shapes) {
    std::vector<Port>& inputs = prepared.graph.inputs;
    const auto input = std::ranges::find(inputs, shape.name(), &Port::name);
    const Shape sizes(shape.sizes().begin(), shape.sizes().end());
    if (input == inputs.end() ||
        !CheckedByteSize(input->type.element, sizes).ok()) {
      return Invalid("input_shapes has '", shape.name(), "' ", ShapeText(sizes),
                     ", which the model cannot take");
    }
    FixShape(sizes, *input);
  }
  return absl::OkStatus();
}

absl::StatusOr<InputShapes> FitToTarget(const Target& target,
                                        const Datasets& data, Model& prepared,
                                        v1::Report& report) {
  InputShapes fixed;
  if (target.needs_fixed_shapes) {
    const std::vector<Port>& inputs = prepared.graph.inputs;
    ASSIGN_OR_RETURN(const Sample first, data.evaluation.Load(0));
    for (const SampleSet* samples : {&data.calibration, &data.evaluation}) {
      RETURN_IF_ERROR(CheckSameShapes(first, *samples, inputs)).SetPrepend()
          << target.name << " needs fixed shapes, but ";
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Shape sizes = first.inputs[i].shape();
      if (inputs[i].type.shape == sizes) continue;
      v1::InputShape& shape = *fixed.Add();
      shape.set_name(inputs[i].name);
      shape.mutable_sizes()->Assign(sizes.begin(), sizes.end());
      report.add_warnings(absl::StrCat(
          "Input '", inputs[i].name, "' now takes only ", ShapeText(sizes),
          ", since ", target.name, " needs fixed shapes."));
    }
    RETURN_IF_ERROR(FixShapes(first.inputs, prepared));
    RETURN_IF_ERROR(CheckBranchesLoad(prepared)).SetPrepend()
        << target.name
        << " needs fixed shapes, but with those of the samples a "
           "branch of the model does not load. Export only the branch that you "
           "use: ";
  }
  if (target.rounds_everything) {
    Editor editor(prepared);
    LimitMasks(editor);
    SpellOutForNpu(editor);
  }
  return fixed;
}

}  // namespace quantd
