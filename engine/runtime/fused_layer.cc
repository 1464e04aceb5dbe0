#include "engine/runtime/fused_layer.h"

#include <algorithm>
#include <functional>

#include "engine/graph/tensor_cast.h"
#include "engine/runtime/conv_geometry.h"

namespace quantd {
namespace {

// The constant parameters of a Q or DQ whose zero points are all the same.
struct Parameters {
  std::vector<float> scales;
  int32_t zero_point = 0;
  DType type = DType::kUnknown;  // Of the zero point, if there is one.
  int64_t axis = 1;
};

std::optional<Parameters> ParametersOf(const GraphIndex& index,
                                       const Node* node, std::string_view op) {
  if (!node || !node->Is(op) || node->Get<int64_t>("block_size", 0) != 0) {
    return std::nullopt;
  }
  const Tensor* scales = index.Constant(node->Input(1), DType::kFloat32);
  if (!scales || scales->size() == 0) return std::nullopt;
  Parameters parameters{.scales = scales->ToVector<float>(),
                        .axis = node->Get<int64_t>("axis", 1)};
  if (node->Input(2).empty()) return parameters;

  const Tensor* stored = index.Constant(node->Input(2));
  const auto widened = stored ? Cast(*stored, DType::kInt32) : std::nullopt;
  if (!widened || widened->size() == 0) return std::nullopt;
  const auto points = widened->values<int32_t>();
  if (std::ranges::adjacent_find(points, std::not_equal_to()) != points.end()) {
    return std::nullopt;
  }
  parameters.zero_point = points[0];
  parameters.type = stored->type();
  return parameters;
}

std::optional<ByteGrid> Uint8Grid(const GraphIndex& index, const Node* node,
                                  std::string_view op) {
  const auto parameters = ParametersOf(index, node, op);
  if (!parameters || parameters->type != DType::kUint8 ||
      parameters->scales.size() != 1) {
    return std::nullopt;
  }
  return ByteGrid{parameters->scales[0], parameters->zero_point};
}

// The axis of constant weights that counts output channels, if there is one.
std::optional<int> ChannelAxis(const FusedLayer& layer) {
  if (layer.node->Is("Conv")) return 0;
  if (!layer.weights || layer.weights->rank() != 2) return std::nullopt;
  return layer.node->Get<int64_t>("transB", 0) != 0 ? 0 : 1;
}

bool MatchIntegerOperands(const GraphIndex& index, FusedLayer& layer) {
  const Node* data = index.Producer(layer.node->Input(0));
  const Node* right = index.Producer(layer.node->Input(1));
  const auto grid = Uint8Grid(index, data, "DequantizeLinear");
  const auto parameters = ParametersOf(index, right, "DequantizeLinear");
  if (!grid || !parameters) return false;

  const Tensor* weights = index.Constant(right->Input(0));
  const DType type = weights ? weights->type() : parameters->type;
  if (type != DType::kInt8 && type != DType::kUint8) return false;
  layer.inputs = {data->Input(0)};
  if (weights) {
    layer.weights = *weights;
  } else {
    layer.inputs.push_back(right->Input(0));
  }
  layer.input_grid = grid;
  layer.weight_scales = parameters->scales;
  layer.weight_zero_point = parameters->zero_point;
  if (parameters->scales.size() == 1) return true;
  const std::optional<int> axis = ChannelAxis(layer);
  return weights && axis && weights->rank() > 1 &&
         (parameters->axis + weights->rank()) % weights->rank() == *axis &&
         weights->shape()[*axis] == std::ssize(parameters->scales);
}

bool MatchFloatOperands(const GraphIndex& index, FusedLayer& layer) {
  const std::string& right = layer.node->Input(1);
  layer.inputs = {layer.node->Input(0)};
  if (const Tensor* weights = index.Constant(right)) {
    layer.weights = *weights;
  } else {
    layer.inputs.push_back(right);
  }
  return index.TypeOf(right).element == DType::kFloat32;
}

bool IsSupported(const FusedLayer& layer) {
  const Node& node = *layer.node;
  if (layer.weights &&
      (layer.weights->size() == 0 || layer.weights->rank() == 0)) {
    return false;
  }
  if (node.Is("Conv")) {
    return layer.weights && layer.weights->rank() >= 3 &&
           layer.weights->rank() <= 5 &&
           !HasDisputedPadding(node,
                               std::span(layer.weights->shape()).subspan(2));
  }
  return node.Get<int64_t>("transA", 0) == 0 && node.Get("alpha", 1.0F) == 1 &&
         node.Get("beta", 1.0F) == 1 &&
         (node.Is("MatMul") || !layer.weights || layer.weights->rank() == 2);
}

// Takes a constant vector, float or dequantized from int32, as the bias.
bool MatchBias(const GraphIndex& index, const std::string& value,
               FusedLayer& layer) {
  const std::optional<int> axis = ChannelAxis(layer);
  if (!axis) return false;
  const Shape shape = {layer.weights->shape()[*axis]};
  if (const Tensor* bias = index.Constant(value, DType::kFloat32)) {
    if (bias->shape() != shape) return false;
    layer.bias = bias->ToVector<float>();
    return true;
  }
  const Node* producer = index.Producer(value);
  const auto parameters = ParametersOf(index, producer, "DequantizeLinear");
  const Tensor* bias =
      parameters ? index.Constant(producer->Input(0), DType::kInt32) : nullptr;
  if (!bias || bias->shape() != shape) return false;
  for (const int32_t integer : bias->values<int32_t>()) {
    const size_t channel = layer.bias.size() % parameters->scales.size();
    layer.bias.push_back(static_cast<float>(integer) *
                         parameters->scales[channel]);
  }
  return true;
}

void MatchTail(const GraphIndex& index,
               const absl::flat_hash_set<std::string>& watched,
               FusedLayer& layer) {
  const Node* next = nullptr;
  const auto advance_to = [&](const Node& node) {
    if (&node != layer.node) layer.tail.push_back(&node);
    layer.output = node.outputs[0];
    next = watched.contains(layer.output) ? nullptr
                                          : index.SoleConsumer(layer.output);
  };
  advance_to(*layer.node);
  if (next && next->Is("Add") && layer.node->Is("MatMul") &&
      MatchBias(index, OtherInput(*next, layer.output), layer)) {
    advance_to(*next);
  }
  if (next) layer.activation = MatchActivation(index, *next);
  if (layer.activation) advance_to(*next);
  if (layer.input_grid) {
    layer.output_grid = Uint8Grid(index, next, "QuantizeLinear");
  }
  if (layer.output_grid) advance_to(*next);
}

}  // namespace

std::optional<FusedLayer> MatchFusedLayer(
    const GraphIndex& index, const Node& node,
    const absl::flat_hash_set<std::string>& watched) {
  if (!node.Is("Conv") && !node.Is("Gemm") && !node.Is("MatMul")) {
    return std::nullopt;
  }
  FusedLayer layer{&node};
  if (!MatchIntegerOperands(index, layer)) {
    layer = {&node};
    if (!MatchFloatOperands(index, layer)) return std::nullopt;
  }
  if (!IsSupported(layer) ||
      (!node.Input(2).empty() && !MatchBias(index, node.Input(2), layer))) {
    return std::nullopt;
  }
  MatchTail(index, watched, layer);
  return layer;
}

std::optional<BetweenGrids> MatchBetweenGrids(
    const GraphIndex& index, const Node& node,
    const absl::flat_hash_set<std::string>& watched) {
  if ((!node.Is("Add") && !node.Is("MaxPool")) || node.outputs.size() != 1 ||
      watched.contains(node.outputs[0])) {
    return std::nullopt;
  }
  const Node* quantizer = index.SoleConsumer(node.outputs[0]);
  const auto output_grid = Uint8Grid(index, quantizer, "QuantizeLinear");
  if (!output_grid) return std::nullopt;
  BetweenGrids between{.output_grid = *output_grid, .quantizer = quantizer};
  for (const std::string& input : node.inputs) {
    const Node* producer = index.Producer(input);
    const auto grid = Uint8Grid(index, producer, "DequantizeLinear");
    if (!grid || index.GraphOf(*producer) != index.GraphOf(node) ||
        (node.Is("MaxPool") && (grid != output_grid || grid->scale <= 0))) {
      return std::nullopt;
    }
    between.inputs.push_back(producer->inputs[0]);
    between.input_grids.push_back(*grid);
  }
  return between;
}

}  // namespace quantd
