#include "engine/lower/realize.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/config/options.h"
#include "engine/encoding/encoding.h"
#include "engine/graph/editor.h"
#include "engine/lower/float_guard.h"
#include "engine/lower/integer/integer_format.h"
#include "engine/lower/notation.h"
#include "engine/lower/stored_weights.h"
#include "engine/network/layers.h"
#include "engine/passes/passes.h"
#include "engine/runtime/scans.h"

namespace quantd {
namespace {

// Puts rounding around float operators: the formats qdq and simulated.
class Realizer {
 public:
  Realizer(Model& model, const Plan& plan, bool is_qdq)
      : editor_(model),
        plan_(plan),
        target_(plan.target()),
        is_qdq_(is_qdq),
        notation_(is_qdq_ ? MakeQdqNotation(editor_, target_)
                          : MakeSimulatedNotation(editor_)) {}

  void Run() {
    const std::vector<Layer> layers = FindLayers(editor_, target_);
    for (const Layer& layer : layers) {
      const LayerChoice& choice = plan_[layer];
      if (choice.IsInteger() && choice.dynamic_range) {
        notation_->Dynamic(*layer.node, choice.weights[0]);
      } else if (choice.IsInteger()) {
        MakeInteger(layer, choice);
      } else if (choice.IsQuantized()) {
        StoreWeights(layer, choice);
      }
    }
    if (!is_qdq_ || target_.TakesOnlyQdq()) return;
    // Only now is it known what is next to each layer.
    for (const Layer& layer : layers) {
      const LayerChoice& choice = plan_[layer];
      const bool expanded = ExpandWeightsOfFloatProduct(editor_, *layer.node);
      if (!target_.in_onnx_runtime) continue;
      if (expanded || (!choice.IsInteger() && !layer.prequantized)) {
        GuardFloatNode(editor_, *layer.node);
      } else if (choice.IsInteger() && choice.outputs.empty() &&
                 !choice.dynamic_range) {
        const auto grid = plan_.activations.find(layer.output());
        GuardFloatOutput(
            editor_, layer,
            grid == plan_.activations.end() ? nullptr : &grid->second);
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
      for (Node& node : notation_->Round(value, plan_.activations.at(value),
                                         kUnlimited, rounded)) {
        editor_.InsertBefore(reader, std::move(node));
      }
    }
    return rounded;
  }

  // The same on its widened grid, for a layer whose other activations are wide.
  const std::string& OnWideGrid(const Node& reader, const std::string& value) {
    const std::string narrow = OnGrid(reader, value);
    std::string& wide = widened_[{editor_.GraphOf(reader), value}];
    if (wide.empty()) {
      wide = editor_.NewName(absl::StrCat(value, "_widened"));
      for (Node& node :
           notation_->Round(narrow, Widened(value), kUnlimited, wide)) {
        editor_.InsertBefore(reader, std::move(node));
      }
    }
    return wide;
  }

  Grid Widened(const std::string& value) const {
    return {plan_.activations.at(value).Widened(),
            absl::StrCat(value, "_wide")};
  }

  // Whether the layer needs this tensor at 16 bits, and its grid has only 8.
  bool Converts(const LayerChoice& choice, const std::string& value) const {
    return target_.rounds_everything && plan_.IsWide(choice) &&
           BitWidth(plan_.activations.at(value).type) == 8;
  }

  // The grid on which the layer itself reads or writes the tensor.
  Grid GridAt(const LayerChoice& choice, const std::string& value) const {
    return Converts(choice, value) ? Widened(value)
                                   : plan_.activations.at(value);
  }

  void RoundConstants(const Layer& layer, const LayerChoice& choice) {
    const Node& node = *layer.node;
    const bool normalizes =
        node.op.ends_with("Normalization") && !choice.inputs.empty();
    Grid grid;
    for (const int position : layer.constants) {
      const std::string name = node.inputs[position];
      const Tensor& floats = *editor_.Constant(name);
      const Extremes ends = FindExtremes(floats.values<float>());
      if (normalizes && position == 2 && !grid.scales.empty()) {
        const float step =
            BiasScales(GridAt(choice, choice.inputs[0]), grid)[0];
        const float least = std::ldexp(std::max(-ends.low, ends.high), -30);
        editor_.SetInput(
            node, position,
            notation_->Bias(node, name, floats, {std::max(step, least)}));
        continue;
      }
      if (Has(node, Trait::kMovesElements)) {
        grid = GridAt(choice, choice.outputs[0]);
      } else {
        // Gains and slopes count as weights.
        const int bits =
            plan_.IsWide(choice) && !normalizes && !node.Is("PRelu") ? 16 : 8;
        grid.SpanBits(SmallestType(bits, /*is_signed=*/false), bits);
        grid.Fit({ends.low, ends.low == 0 && ends.high == 0 ? 1 : ends.high},
                 kUnlimited);
      }
      grid.name = name;
      editor_.SetInput(node, position,
                       notation_->Weights(node, floats, grid, {}));
    }
  }

  // ONNX Runtime's kernels want an int32 bias, which also keeps its merge of
  // MatMul and Add integer. Other runtimes round a float one themselves.
  void RoundBias(const Layer& layer, const LayerChoice& choice,
                 const Grid& input) {
    if (!target_.rounds_biases) return;
    const std::string& name = layer.Bias();
    std::vector<float> bias = editor_.Constant(name)->ToVector<float>();
    for (size_t c = 0; c < choice.output_channel_factors.size(); ++c) {
      bias[c] /= choice.output_channel_factors[c];
    }

    std::vector<float> scales = BiasScales(input, choice.weights[0]);
    // Operands of 16 bits have a finer step than int32 can count a bias in. No
    // kernel takes them, so the bias is free to have a step of its own.
    if (target_.in_onnx_runtime &&
        std::max(BitWidth(input.type), BitWidth(choice.weights[0].type)) > 8) {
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
  void RoundOutputs(const Layer& layer, const LayerChoice& choice, int rank) {
    const Node* last = &layer.last();
    Bounds clamp = kUnlimited;
    // Other runtimes fuse a clamp where it stands.
    if (layer.activation &&
        (target_.in_onnx_runtime || target_.rounds_everything)) {
      clamp = *MatchClamp(editor_, *layer.activation);
      last = layer.bias_add ? layer.bias_add : layer.node;
      editor_.Absorb(*last, *layer.activation);
    }
    for (const std::string& output : choice.outputs) {
      if (is_qdq_) GuardOwnQuantizers(editor_, output);
      std::string value = editor_.RenameOutput(*last, output, "_exact");
      const Node* end = last;
      const auto round = [&](const Grid& grid, Bounds limits,
                             const std::string& to) {
        for (Node& node :
             notation_->Round(std::exchange(value, to), grid, limits, to)) {
          end = &editor_.InsertAfter(*end, std::move(node));
        }
      };
      if (Converts(choice, output)) {
        round(Widened(output), kUnlimited,
              editor_.NewName(absl::StrCat(output, "_wide")));
      }
      round(plan_.activations.at(output), clamp, output);
      if (choice.output_channel_factors.empty()) {
        rounded_[{editor_.GraphOf(*last), output}] = output;
        continue;
      }
      const std::vector<float>& factors = choice.output_channel_factors;

      editor_.Append(
          *end, "_levelled",
          {"Mul",
           {editor_.AddConstant(
               absl::StrCat(output, "_factors"),
               Tensor::Of(AlongAxis(std::ssize(factors), 1, rank), factors))}});
    }
  }

  void MakeInteger(const Layer& layer, const LayerChoice& choice) {
    const Node& node = *layer.node;
    const int rank = editor_.RankOf(node.Input(1)).value_or(0);
    for (size_t i = 0; i < choice.inputs.size(); ++i) {
      const std::string& input = choice.inputs[i];
      // A product's second operand stays narrow.
      const bool widens =
          Converts(choice, input) && (i == 0 || layer.role != Role::kProduct);
      editor_.SetInput(node, layer.activations[i],
                       widens ? OnWideGrid(node, input) : OnGrid(node, input));
    }
    RoundConstants(layer, choice);
    for (size_t i = 0; i < choice.weights.size(); ++i) {
      const int position = layer.weights[i].position;
      editor_.SetInput(
          node, position,
          notation_->Weights(node, *editor_.Constant(node.inputs[position]),
                             choice.weights[i], choice.output_channel_factors));
    }
    if (layer.role == Role::kProduct && !layer.Bias().empty() &&
        (!node.Is("ConvTranspose") || target_.rounds_everything)) {
      RoundBias(layer, choice, GridAt(choice, choice.inputs[0]));
    }
    if (!choice.outputs.empty()) RoundOutputs(layer, choice, rank);
  }

  void StoreWeights(const Layer& layer, const LayerChoice& choice) {
    const Node& node = *layer.node;
    if (node.Is("Gather")) return notation_->Lookup(node, choice.weights[0]);
    if (choice.weights[0].HasPackedBlocks()) {
      return notation_->Blocks(node, choice.weights[0], choice.float_input);
    }
    for (size_t i = 0; i < choice.weights.size(); ++i) {
      const int position = layer.weights[i].position;
      editor_.SetInput(node, position,
                       notation_->StoredWeights(
                           node, *editor_.Constant(node.inputs[position]),
                           choice.weights[i]));
    }
  }

  Editor editor_;
  const Plan& plan_;
  const Target& target_;
  const bool is_qdq_;
  const std::unique_ptr<Notation> notation_;
  std::map<std::pair<const Graph*, std::string>, std::string> rounded_;
  std::map<std::pair<const Graph*, std::string>, std::string> widened_;
};

}  // namespace

absl::StatusOr<Model> Realize(Model model, const Plan& plan, bool simulated) {
  const v1::Format format =
      simulated ? v1::FORMAT_SIMULATED : plan.options.format();
  if (format == v1::FORMAT_INTEGER) return RealizeInteger(model, plan);
  Realizer(model, plan, format == v1::FORMAT_QDQ).Run();
  RemoveDeadCode(model);
  return model;
}

Plan ForExecutor(Plan plan) {
  if (plan.options.format() != v1::FORMAT_QDQ) return plan;
  // No kernel here takes these, and a DQ would unpack them on every run.
  for (const auto& [id, layer] : plan.layers) {
    if (layer.weights.empty()) continue;
    if (layer.weights[0].IsFloat8() ||
        (layer.weights[0].block_size > 0 && plan.target().TakesOnlyQdq())) {
      plan.options.set_format(v1::FORMAT_SIMULATED);
      return plan;
    }
  }
  for (auto& [name, grid] : plan.activations) {
    if (grid.type == DType::kInt8) {
      grid.Shift(DType::kUint8, grid.zero_point + 128);
    }
  }
  return plan;
}

void FinishForDelivery(const v1::Options& options, Model& realized) {
  RemoveDeadCode(realized);
  Editor editor(realized);
  ExpandGelu(editor);
  if (TargetFor(options).in_onnx_runtime) ExpandChannelSoftmax(editor);
  if (TargetFor(options).rounds_everything) RoundedMatMulToGemm(editor);
  ShareEqualConstants(editor,
                      /*by_transposes=*/!TargetFor(options).TakesOnlyQdq());
  if (PacksFourBits(options)) PackFourBits(editor);
}

}  // namespace quantd
