#include "engine/passes/rescale.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "engine/base/invalid.h"
#include "engine/graph/editor.h"
#include "engine/graph/linear.h"
#include "engine/graph/match.h"
#include "engine/passes/passes.h"

namespace quantd {
namespace {

absl::Status CheckFactors(std::span<const float> factors, int64_t count) {
  const bool fit = std::ranges::all_of(factors, [](float factor) {
    return std::isnormal(factor) && factor > 0;
  });
  return factors.empty() || (fit && std::ssize(factors) == count)
             ? absl::OkStatus()
             : Invalid("it needs ", count, " factors above 0");
}

class Rescaler {
 public:
  explicit Rescaler(Model& model) : model_(model), editor_(model) {
    for (const Node& node : model.graph.nodes) nodes_[node.name] = &node;
  }

  absl::Status Apply(const Rescaling& rescaling) {
    const auto found = nodes_.extract(rescaling.node);
    if (!found) {
      return Invalid("the model has no such node, or it is listed twice");
    }
    const Node& node = *found.mapped();
    const std::optional<Linear> linear = Linear::Match(editor_, node);
    if (!linear && !((node.Is("Add") || node.Is("LayerNormalization")) &&
                     rescaling.inputs.empty())) {
      return Invalid("the node has no constants that can take it");
    }
    if (linear) {
      RETURN_IF_ERROR(CheckFactors(rescaling.inputs, linear->inputs()));
      RETURN_IF_ERROR(CheckFactors(rescaling.outputs, linear->outputs));
      ScaleWeights(node, *linear, rescaling);
    }
    if (rescaling.multiplies_input) {
      if (!linear || !linear->is_matrix || rescaling.inputs.empty()) {
        return Invalid(
            "only a matrix product with inputs can multiply its input");
      }
      MultiplyInput(node, rescaling.inputs);
    }
    for (size_t i = linear ? 2 : 0;
         i < node.inputs.size() && !rescaling.outputs.empty(); ++i) {
      const Tensor* vector = editor_.Constant(node.inputs[i], DType::kFloat32);
      if (!vector) continue;
      RETURN_IF_ERROR(CheckFactors(rescaling.outputs, vector->size()));
      std::vector<float> scaled = vector->ToVector<float>();
      for (int c = 0; c < std::ssize(scaled); ++c) {
        scaled[c] *= rescaling.outputs[c];
      }
      Replace(node, i, Tensor::Of(vector->shape(), scaled));
    }
    return rescaling.float_outputs.empty()
               ? absl::OkStatus()
               : SplitOff(node, rescaling.float_outputs);
  }

 private:
  // A constant that only this node reads keeps its name, and its old elements
  // are freed at once.
  void Replace(const Node& node, size_t position, Tensor tensor) {
    const std::string name = node.inputs[position];
    if (editor_.Consumers(name).size() == 1 &&
        std::ranges::count(node.inputs, name) == 1 && !editor_.IsOutput(name)) {
      model_.constants[name] = std::move(tensor);
    } else {
      editor_.SetInput(node, position,
                       editor_.AddConstant(name, std::move(tensor)));
    }
  }

  void ScaleWeights(const Node& node, const Linear& linear,
                    const Rescaling& rescaling) {
    const auto scale = [&](int64_t output, int64_t input, float weight) {
      float factor = rescaling.outputs.empty() ? 1 : rescaling.outputs[output];
      if (!rescaling.inputs.empty()) factor /= rescaling.inputs[input];
      return weight * factor;
    };
    Replace(node, 1, linear.Changed(scale));
  }

  // y = x W + (x S) P, where S has some columns of the weights, W has zeros for
  // them, and P puts them back in their places.
  absl::Status SplitOff(const Node& node, std::span<const uint32_t> outputs) {
    const std::optional<Linear> linear = Linear::Match(editor_, node);
    if (!linear || !linear->is_matrix ||
        std::ranges::max(outputs) >= linear->outputs ||
        std::set(outputs.begin(), outputs.end()).size() < outputs.size()) {
      return Invalid(
          "float_outputs should be different output channels of a matrix");
    }
    const int64_t count = std::ssize(outputs);
    std::vector<float> columns(linear->channels * count);
    std::vector<float> places(count * linear->outputs);
    std::vector<int64_t> column_of(linear->outputs, -1);
    for (int64_t i = 0; i < count; ++i) {
      column_of[outputs[i]] = i;
      places[(i * linear->outputs) + outputs[i]] = 1;
    }
    Tensor rest =
        linear->Changed([&](int64_t output, int64_t input, float weight) {
          if (column_of[output] < 0) return weight;
          columns[(input * count) + column_of[output]] = weight;
          return 0.0F;
        });
    std::string side = node.inputs[0];
    for (Tensor matrix : {Tensor::Of({linear->channels, count}, columns),
                          Tensor::Of({count, linear->outputs}, places)}) {
      side = editor_.ComputeBefore(
          node, absl::StrCat(node.outputs[0], "_outliers"),
          {.op = "MatMul",
           .inputs = {side, editor_.AddConstant(
                                absl::StrCat(node.inputs[1], "_outliers"),
                                std::move(matrix))},
           .note = std::string(kOutliersNote)});
    }
    Replace(node, 1, std::move(rest));
    // The bias stays next to its product, for runtimes to fuse.
    const Node* next = editor_.SoleConsumer(node.outputs[0]);
    const bool has_bias = next && next->Is("Add") &&
                          editor_.Constant(OtherInput(*next, node.outputs[0]));
    editor_.Append(has_bias ? *next : node, "_inliers", {"Add", {side}});
    return absl::OkStatus();
  }

  // Nodes that read one tensor with the same factors share the Mul.
  void MultiplyInput(const Node& node, const std::vector<float>& factors) {
    const std::string input = node.inputs[0];
    std::string& smoothed = smoothed_[{input, factors}];
    if (smoothed.empty()) {
      smoothed = editor_.ComputeBefore(
          node, absl::StrCat(input, "_smoothed"),
          {"Mul",
           {input, editor_.AddConstant(absl::StrCat(input, "_factors"),
                                       Tensor::Vector(factors))}});
      model_.types[smoothed].shape = editor_.TypeOf(input).shape;
    }
    editor_.SetInput(node, 0, smoothed);
  }

  Model& model_;
  Editor editor_;
  absl::flat_hash_map<std::string, const Node*> nodes_;
  std::map<std::pair<std::string, std::vector<float>>, std::string> smoothed_;
};

}  // namespace

absl::Status Rescale(const Rescalings& rescalings, Model& model) {
  if (rescalings.empty()) return absl::OkStatus();
  absl::Status first_error;
  {
    Rescaler rescaler(model);
    for (const Rescaling& rescaling : rescalings) {
      const absl::Status status = rescaler.Apply(rescaling);
      if (status.ok()) continue;
      first_error.Update(Invalid("the rescaling of '", rescaling.node,
                                 "': ", status.message()));
    }
  }
  RemoveDeadCode(model);
  return first_error;
}

}  // namespace quantd
