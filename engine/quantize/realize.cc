#include "engine/quantize/realize.h"

#include <map>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/graph/editor.h"
#include "engine/graph/match.h"
#include "engine/passes/passes.h"
#include "engine/quantize/float_guard.h"
#include "engine/quantize/grids.h"
#include "engine/quantize/layers.h"

namespace quantd {
namespace {

std::vector<float> ScalesOf(const v1::TensorPlan& grid) {
  return {grid.scales().begin(), grid.scales().end()};
}

// The shape in which `count` values broadcast along `axis` of a tensor.
Shape AlongAxis(int64_t count, int axis, int rank) {
  Shape shape(rank - axis, 1);
  shape[0] = count;
  return shape;
}

class Realizer {
 public:
  Realizer(Model& model, const PlanIndex& plan) : editor_(model), plan_(plan) {}

  void Run() {
    const std::vector<Layer> layers = FindLayers(editor_);
    for (const Layer& layer : layers) {
      const v1::LayerPlan& plan = *plan_.layers.at(layer.node->name);
      if (plan.precision() == v1::PRECISION_INTEGER) {
        MakeInteger(layer, plan);
      } else {
        StoreWeights(layer, plan);
      }
    }
    // Only now is it known what is next to each layer.
    for (const Layer& layer : layers) {
      const v1::Precision precision =
          plan_.layers.at(layer.node->name)->precision();
      if (precision == v1::PRECISION_FLOAT ||
          precision == v1::PRECISION_WEIGHTS_ONLY) {
        GuardFloatNode(editor_, *layer.node);
      } else if (precision == v1::PRECISION_INTEGER && !layer.GivesIntegers()) {
        const auto grid = plan_.activations.find(layer.output());
        GuardFloatOutput(
            editor_, layer,
            grid == plan_.activations.end() ? nullptr : grid->second);
      }
    }
  }

 private:
  // The scale and the zero point, as inputs of a Q or a DQ.
  const std::vector<std::string>& Parameters(const v1::TensorPlan& grid) {
    std::vector<std::string>& names = parameters_[grid.SerializeAsString()];
    if (!names.empty()) return names;
    const Shape shape = grid.has_axis() ? Shape{grid.scales_size()} : Shape{};
    const std::string zero_points(grid.scales_size(),
                                  static_cast<char>(grid.zero_point()));
    names = {editor_.AddConstant(absl::StrCat(grid.name(), "_scale"),
                                 Tensor::Of(shape, ScalesOf(grid))),
             editor_.AddConstant(absl::StrCat(grid.name(), "_zero_point"),
                                 Tensor(static_cast<DType>(grid.type()), shape,
                                        SharedBytes(zero_points)))};
    return names;
  }

  // Adds a Q or DQ of `value` before `reader`, and returns its output.
  std::string Convert(const Node& reader, const char* op,
                      const std::string& value, const v1::TensorPlan& grid,
                      std::string_view suffix) {
    const std::vector<std::string>& parameters = Parameters(grid);
    Node node{op,
              {value, parameters[0], parameters[1]},
              {editor_.NewName(absl::StrCat(grid.name(), suffix))}};
    if (grid.has_axis()) node.attributes["axis"] = int64_t{grid.axis()};
    return editor_.InsertBefore(reader, std::move(node)).outputs[0];
  }

  // `value` on its grid. Other readers keep the float, which is more exact.
  // Each graph has its own pair, since runtimes fuse within a graph only.
  const std::string& OnGrid(const Node& reader, const std::string& value) {
    std::string& rounded = rounded_[{editor_.GraphOf(reader), value}];
    if (rounded.empty()) {
      const v1::TensorPlan& grid = *plan_.activations.at(value);
      const std::string integers =
          Convert(reader, "QuantizeLinear", value, grid, "_quantized");
      rounded =
          Convert(reader, "DequantizeLinear", integers, grid, "_dequantized");
    }
    return rounded;
  }

  // Layers that share weights and agree on their grid share the integers too.
  const std::string& IntegerWeights(const v1::TensorPlan& grid,
                                    std::span<const float> factors) {
    std::string& name =
        weights_[{grid.SerializeAsString(), {factors.begin(), factors.end()}}];
    if (name.empty()) {
      name = editor_.AddConstant(
          absl::StrCat(grid.name(), "_quantized"),
          QuantizeWeights(*editor_.Constant(grid.name()), grid, factors));
    }
    return name;
  }

  // An int32 bias also keeps ONNX Runtime's merge of MatMul and Add integer.
  void QuantizeLayerBias(const Layer& layer, const v1::LayerPlan& plan,
                         float input_scale) {
    const std::string& bias = layer.Bias();
    std::vector<float> scales = ScalesOf(plan.weights(0));
    for (float& scale : scales) scale *= input_scale;
    const std::string integers =
        editor_.AddConstant(absl::StrCat(bias, "_quantized"),
                            QuantizeBias(*editor_.Constant(bias), scales,
                                         plan.output_channel_factors()));
    const std::string scale = editor_.AddConstant(absl::StrCat(bias, "_scale"),
                                                  Tensor::Vector(scales));
    const Node& reader = layer.bias_add ? *layer.bias_add : *layer.node;
    const std::string dequantized = editor_.ComputeBefore(
        reader, absl::StrCat(bias, "_dequantized"),
        {"DequantizeLinear", {integers, scale}, {}, {{"axis", int64_t{0}}}});
    editor_.SetInput(reader, layer.bias_add ? reader.inputs[0] != bias : 2,
                     dequantized);
  }

  void QuantizeOutputs(const Layer& layer, const v1::LayerPlan& plan) {
    const Node* last = &layer.last();
    const std::vector<std::string> outputs = last->outputs;
    if (layer.activation &&
        GridLiesWithin(*plan_.activations.at(outputs[0]),
                       *MatchClamp(editor_, *layer.activation))) {
      editor_.Absorb(*layer.node, *layer.activation);
      last = layer.node;
    }
    for (const std::string& output : outputs) {
      if (output.empty()) continue;
      const std::vector<std::string>& parameters =
          Parameters(*plan_.activations.at(output));
      const std::string exact = editor_.RenameOutput(*last, output, "_exact");
      const std::string integers =
          editor_.NewName(absl::StrCat(output, "_quantized"));
      const Node& quantize =
          editor_.InsertAfter(*last, {"QuantizeLinear",
                                      {exact, parameters[0], parameters[1]},
                                      {integers}});
      const Node& dequantize = editor_.InsertAfter(
          quantize, {"DequantizeLinear",
                     {integers, parameters[0], parameters[1]},
                     {output}});
      if (plan.output_channel_factors().empty()) {
        rounded_[{editor_.GraphOf(*last), output}] = output;
        continue;
      }
      const std::vector<float> factors(plan.output_channel_factors().begin(),
                                       plan.output_channel_factors().end());
      const int rank = editor_.Constant(plan.weights(0).name())->rank();
      editor_.Append(
          dequantize, "_levelled",
          {"Mul",
           {editor_.AddConstant(
               absl::StrCat(output, "_factors"),
               Tensor::Of(AlongAxis(std::ssize(factors), 1, rank), factors))}});
    }
  }

  void MakeInteger(const Layer& layer, const v1::LayerPlan& plan) {
    const Node& node = *layer.node;
    const std::vector<std::string> inputs = layer.Inputs();
    for (size_t i = 0; i < inputs.size(); ++i) {
      editor_.SetInput(node, layer.activations[i], OnGrid(node, inputs[i]));
    }
    for (size_t i = 0; i < layer.weights.size(); ++i) {
      const v1::TensorPlan& grid = plan.weights(i);
      const std::string& integers =
          IntegerWeights(grid, plan.output_channel_factors());
      editor_.SetInput(
          node, layer.weights[i].position,
          Convert(node, "DequantizeLinear", integers, grid, "_dequantized"));
    }
    if (layer.role == Role::kProduct && !layer.Bias().empty()) {
      QuantizeLayerBias(layer, plan,
                        plan_.activations.at(inputs[0])->scales(0));
    }
    if (layer.GivesIntegers()) QuantizeOutputs(layer, plan);
  }

  // Cast and Mul, since ONNX Runtime folds those at load time but not a DQ.
  // An embedding is never expanded: only the rows looked up are.
  void StoreWeights(const Layer& layer, const v1::LayerPlan& plan) {
    const Node& node = *layer.node;
    for (int i = 0; i < plan.weights_size(); ++i) {
      const v1::TensorPlan& grid = plan.weights(i);
      const int rank = editor_.Constant(grid.name())->rank();
      std::string integers = IntegerWeights(grid, {});
      std::string scales = editor_.AddConstant(
          absl::StrCat(grid.name(), "_scale"),
          Tensor::Of(
              AlongAxis(grid.scales_size(), grid.axis(), std::max(rank, 1)),
              ScalesOf(grid)));
      const bool is_lookup = node.Is("Gather");
      if (is_lookup) {
        const auto look_up = [&](const std::string& table) {
          return editor_
              .InsertBefore(node,
                            {"Gather",
                             {table, node.inputs[1]},
                             {editor_.NewName(absl::StrCat(table, "_rows"))}})
              .outputs[0];
        };
        integers = look_up(integers);
        scales = look_up(scales);
      }
      const std::string floats = editor_.ComputeBefore(
          node, absl::StrCat(integers, "_float"),
          {"Cast",
           {integers},
           {},
           {{"to", static_cast<int64_t>(DType::kFloat32)}}});
      Node product{"Mul", {floats, scales}};
      if (is_lookup) return editor_.Fuse({}, node, std::move(product));
      editor_.SetInput(
          node, layer.weights[i].position,
          editor_.ComputeBefore(node, absl::StrCat(grid.name(), "_dequantized"),
                                std::move(product)));
    }
  }

  Editor editor_;
  const PlanIndex& plan_;
  std::map<std::string, std::vector<std::string>> parameters_;
  std::map<std::pair<std::string, std::vector<float>>, std::string> weights_;
  std::map<std::pair<const Graph*, std::string>, std::string> rounded_;
};

}  // namespace

PlanIndex::PlanIndex(const v1::Plan& plan) {
  for (const v1::TensorPlan& grid : plan.activations()) {
    activations[grid.name()] = &grid;
  }
  for (const v1::LayerPlan& layer : plan.layers()) {
    layers[layer.name()] = &layer;
  }
}

Model Realize(Model model, const PlanIndex& plan) {
  Realizer(model, plan).Run();
  RemoveDeadCode(model);
  return model;
}

}  // namespace quantd
