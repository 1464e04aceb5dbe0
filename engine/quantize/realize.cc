#include "engine/quantize/realize.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/graph/editor.h"
#include "engine/integer/realize_integer.h"
#include "engine/options.h"
#include "engine/passes/passes.h"
#include "engine/quantize/float_guard.h"
#include "engine/quantize/grids.h"
#include "engine/quantize/layers.h"
#include "engine/quantize/notation.h"
#include "engine/quantize/partition.h"
#include "engine/quantize/stored_weights.h"

namespace quantd {
namespace {

// Puts rounding around float operators: the formats qdq and simulated.
class Realizer {
 public:
  Realizer(Model& model, const PlanIndex& plan)
      : editor_(model),
        plan_(plan),
        is_qdq_(plan.format == v1::FORMAT_QDQ),
        notation_(is_qdq_ ? MakeQdqNotation(editor_, plan.rules)
                          : MakeSimulatedNotation(editor_)) {}

  void Run() {
    const std::vector<Layer> layers = FindLayers(editor_, plan_.rules);
    for (const Layer& layer : layers) {
      const v1::LayerPlan& plan = *plan_.layers.at(layer.node->name);
      if (IsInteger(plan) && plan.dynamic_range()) {
        notation_->Dynamic(*layer.node, plan.weights(0));
      } else if (IsInteger(plan)) {
        MakeInteger(layer, plan);
      } else if (IsQuantized(plan)) {
        StoreWeights(layer, plan);
      }
    }
    if (!is_qdq_ || plan_.rules.kernels == Kernels::kTensorRt) return;
    // Only now is it known what is next to each layer.
    for (const Layer& layer : layers) {
      const v1::LayerPlan& plan = *plan_.layers.at(layer.node->name);
      const bool expanded = ExpandWeightsOfFloatProduct(editor_, *layer.node);
      if (plan_.rules.kernels != Kernels::kOnnxRuntime) continue;
      if (expanded || (!IsInteger(plan) && !layer.prequantized)) {
        GuardFloatNode(editor_, *layer.node);
      } else if (IsInteger(plan) && plan.outputs().empty() &&
                 !plan.dynamic_range()) {
        const auto grid = plan_.activations.find(layer.output());
        GuardFloatOutput(
            editor_, layer,
            grid == plan_.activations.end() ? nullptr : grid->second);
      }
    }
  }

 private:
  // `value` on its grid. Other readers keep the float, which is more exact.
  // Each graph rounds for itself, since runtimes fuse within a graph only.
  const std::string& OnGrid(const Node& reader, const std::string& value) {
    std::string& rounded = rounded_[{editor_.GraphOf(reader), value}];
    if (rounded.empty()) {
      rounded = editor_.NewName(absl::StrCat(value, "_dequantized"));
      for (Node& node : notation_->Round(value, *plan_.activations.at(value),
                                         kUnlimited, rounded)) {
        editor_.InsertBefore(reader, std::move(node));
      }
    }
    return rounded;
  }

  // ONNX Runtime's kernels want an int32 bias, which also keeps its merge of
  // MatMul and Add integer. Other runtimes round a float one themselves.
  void RoundBias(const Layer& layer, const v1::LayerPlan& plan,
                 const v1::TensorPlan& input) {
    if (plan_.rules.kernels == Kernels::kOpenVino ||
        plan_.rules.kernels == Kernels::kTensorRt) {
      return;
    }
    const std::string& name = layer.Bias();
    std::vector<float> bias = editor_.Constant(name)->ToVector<float>();
    for (int c = 0; c < plan.output_channel_factors_size(); ++c) {
      bias[c] /= plan.output_channel_factors(c);
    }

    std::vector<float> scales = BiasScales(input, plan.weights(0));
    // Operands of 16 bits have a finer step than int32 can count a bias in. No
    // kernel takes them, so the bias is free to have a step of its own.
    if (plan_.rules.kernels == Kernels::kOnnxRuntime &&
        std::max(BitsOf(input.type()), BitsOf(plan.weights(0).type())) > 8) {
      for (size_t c = 0; c < bias.size(); ++c) {
        float& scale = scales[c % scales.size()];
        scale = std::max(scale, std::ldexp(std::abs(bias[c]), -30));
      }
    }
    const Node& reader = layer.bias_add ? *layer.bias_add : *layer.node;
    editor_.SetInput(
        reader, layer.bias_add ? reader.inputs[0] != name : 2,
        notation_->Bias(reader, name, Tensor::Vector(bias), scales));
  }

  // `rank` is that of the weights, if there are any.
  void RoundOutputs(const Layer& layer, const v1::LayerPlan& plan, int rank) {
    const Node* last = &layer.last();
    Bounds clamp = kUnlimited;
    // OpenVINO and TensorRT fuse a clamp where it stands.
    if (layer.activation && plan_.rules.kernels == Kernels::kOnnxRuntime) {
      clamp = *MatchClamp(editor_, *layer.activation);
      editor_.Absorb(*layer.node, *layer.activation);
      last = layer.node;
    }
    for (const std::string& output : plan.outputs()) {
      if (is_qdq_) GuardOwnQuantizers(editor_, output);
      const std::string exact = editor_.RenameOutput(*last, output, "_exact");
      const Node* end = last;
      for (Node& node : notation_->Round(exact, *plan_.activations.at(output),
                                         clamp, output)) {
        end = &editor_.InsertAfter(*end, std::move(node));
      }
      if (plan.output_channel_factors().empty()) {
        rounded_[{editor_.GraphOf(*last), output}] = output;
        continue;
      }
      const std::vector<float> factors(plan.output_channel_factors().begin(),
                                       plan.output_channel_factors().end());

      editor_.Append(
          *end, "_levelled",
          {"Mul",
           {editor_.AddConstant(
               absl::StrCat(output, "_factors"),
               Tensor::Of(AlongAxis(std::ssize(factors), 1, rank), factors))}});
    }
  }

  void MakeInteger(const Layer& layer, const v1::LayerPlan& plan) {
    const Node& node = *layer.node;
    const int rank = editor_.RankOf(node.Input(1)).value_or(0);
    for (int i = 0; i < plan.inputs_size(); ++i) {
      editor_.SetInput(node, layer.activations[i],
                       OnGrid(node, plan.inputs(i)));
    }
    for (int i = 0; i < plan.weights_size(); ++i) {
      const int position = layer.weights[i].position;
      editor_.SetInput(
          node, position,
          notation_->Weights(node, *editor_.Constant(node.inputs[position]),
                             plan.weights(i), plan.output_channel_factors()));
    }
    if (layer.role == Role::kProduct && !layer.Bias().empty() &&
        !node.Is("ConvTranspose")) {
      RoundBias(layer, plan, *plan_.activations.at(plan.inputs(0)));
    }
    if (!plan.outputs().empty()) RoundOutputs(layer, plan, rank);
  }

  void StoreWeights(const Layer& layer, const v1::LayerPlan& plan) {
    const Node& node = *layer.node;
    if (node.Is("Gather")) return notation_->Lookup(node, plan.weights(0));
    if (HasPackedBlocks(plan.weights(0)))
      return notation_->Blocks(node, plan.weights(0), plan.float_input());
    for (int i = 0; i < plan.weights_size(); ++i) {
      const int position = layer.weights[i].position;
      editor_.SetInput(
          node, position,
          notation_->StoredWeights(
              node, *editor_.Constant(node.inputs[position]), plan.weights(i)));
    }
  }

  Editor editor_;
  const PlanIndex& plan_;
  const bool is_qdq_;
  const std::unique_ptr<Notation> notation_;
  std::map<std::pair<const Graph*, std::string>, std::string> rounded_;
};

}  // namespace

absl::StatusOr<Model> Realize(Model model, const PlanIndex& plan) {
  if (plan.format == v1::FORMAT_INTEGER) return RealizeInteger(model, plan);
  Realizer(model, plan).Run();
  RemoveDeadCode(model);
  return model;
}

void FinishForDelivery(const v1::Options& options, Model& realized) {
  RemoveDeadCode(realized);
  Editor editor(realized);
  ExpandGelu(editor);
  // TensorRT takes int8 tensors from nothing but Q, DQ and initializers.
  ShareEqualConstants(editor, /*by_transposes=*/RulesFor(options).kernels !=
                                  Kernels::kTensorRt);
  if (PacksFourBits(options)) PackFourBits(editor);
}

}  // namespace quantd
