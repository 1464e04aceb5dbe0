#include "engine/network/layers.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <ranges>
#include <string_view>

#include "absl/container/flat_hash_set.h"
#include "engine/graph/match.h"
#include "engine/graph/tensor_cast.h"
#include "engine/passes/rescale.h"

namespace quantd {
namespace {

using enum Role;

// Smaller tables are more likely exact lookups, such as anchors, than learned
// embeddings, and would save little.
constexpr int64_t kMinEmbeddingWidth = 16;
constexpr int64_t kMinEmbeddingElements = 4096;

constexpr std::string_view kNoKernel =
    "the runtime has no integer kernel for it";

bool IsEmbedding(const GraphIndex& index, const Node& node) {
  const Tensor* table = index.Constant(node.Input(0), DType::kFloat32);
  return node.Is("Gather") && node.Get<int64_t>("axis", 0) == 0 && table &&
         table->rank() == 2 && table->shape()[1] >= kMinEmbeddingWidth &&
         table->size() >= kMinEmbeddingElements;
}

void DescribeStorage(const GraphIndex& index, Layer& layer) {
  const Node& node = *layer.node;
  if (node.Is("Gather")) {
    layer.weights = {{0, 0}};
    layer.obstacle = "a lookup has no arithmetic to do in integers";
    return;
  }
  layer.obstacle = kNoKernel;
  // W and R of a recurrent layer are [directions, gates * hidden, inputs].
  std::vector<WeightInput> inputs = {{1, 1}, {2, 1}};
  int least_rank = 3;
  if (node.Is("ConvTranspose")) inputs = {{1, 1}};
  if (node.domain == kRuntimeDomain) least_rank = 2;
  if (node.IsRuntimeOperator("EmbedLayerNormalization")) {
    inputs = {{2, 0}, {3, 0}, {4, 0}};
  }
  for (const WeightInput& input : inputs) {
    const Tensor* weights =
        index.Constant(node.Input(input.position), DType::kFloat32);
    if (weights && weights->rank() >= least_rank) {
      layer.weights.push_back(input);
    }
  }
}

void DescribeTransposedConv(const GraphIndex& index, Layer& layer) {
  const Tensor* weights = index.Constant(layer.node->Input(1), DType::kFloat32);
  if (!weights || weights->rank() < 3) {
    layer.obstacle = "its weights are computed at run time";
    return;
  }
  layer.activations = {0};
  // In groups, axis 1 counts the output channels of one group only.
  layer.weights = {{1, layer.node->Get<int64_t>("group", 1) == 1
                           ? std::optional(1)
                           : std::nullopt}};
}

// The edge from the convolution stays bare, and the other one is rounded.
void DescribeResidual(const GraphIndex& index, Layer& layer) {
  const std::vector<std::string>& inputs = layer.node->inputs;
  for (const int position : {0, 1}) {
    const std::string& skip = inputs[1 - position];
    if (PrivateProducer(index, inputs[position], "Conv") &&
        !index.Constant(skip) && skip != inputs[position]) {
      layer.activations = {1 - position};
      return;
    }
  }
  layer.obstacle = "it is no residual connection after a convolution";
}

// In the integer format a constant may be added, or be a factor.
void DescribeConstantOperand(const GraphIndex& index, Layer& layer) {
  const Node& node = *layer.node;
  for (const int position : std::vector(layer.activations)) {
    const Tensor* constant =
        index.Constant(node.inputs[position], DType::kFloat32);
    if (!constant) continue;
    if (node.Is("Concat") || !AllFinite(*constant)) {
      layer.obstacle = "it has a constant that no rule covers";
    } else if (node.Is("Mul")) {
      layer.weights = {{position, std::nullopt}};
    }
    std::erase(layer.activations, position);
  }
}

// Where every operator is rounded: all its floats, but for mere settings.
void DescribeOperands(const GraphIndex& index, Layer& layer) {
  const Node& node = *layer.node;
  const bool has_settings =
      node.Is("Clip") || node.Is("Pad") || node.Is("Resize");
  for (int position = 0;
       position < (has_settings ? 1 : std::ssize(node.inputs)); ++position) {
    const std::string& input = node.inputs[position];
    if (const Tensor* constant = index.Constant(input, DType::kFloat32)) {
      layer.constants.push_back(position);
      if (constant->size() == 0 || !AllFinite(*constant)) {
        layer.obstacle = "it has a constant that is empty or not finite";
      }
    } else if (index.TypeOf(input).element == DType::kFloat32) {
      layer.activations.push_back(position);
    }
  }
  // The NPU would round such a value to its input's grid.
  if (const Tensor* filler = index.Constant(node.Input(2), DType::kFloat32);
      node.Is("Pad") && !node.Input(2).empty() &&
      (!filler ||
       std::ranges::any_of(filler->values<float>(), std::identity()))) {
    layer.obstacle = "it pads with another value than zero";
  }
  if (layer.activations.empty()) layer.role = kArithmetic;  // As a lookup is.
  if (index.TypeOf(node.outputs[0]).element != DType::kFloat32 ||
      (node.Is("MaxPool") && node.outputs.size() > 1) ||
      (node.Is("Clip") && !MatchClamp(index, node))) {
    layer.obstacle = kNoKernel;
  }
}

void DescribeProduct(const GraphIndex& index, Layer& layer) {
  const Node& node = *layer.node;
  const Tensor* left = index.Constant(node.inputs[0], DType::kFloat32);
  const Tensor* right = index.Constant(node.inputs[1], DType::kFloat32);
  const bool is_conv = node.Is("Conv");
  const bool has_other_constant = (!left && index.Constant(node.inputs[0])) ||
                                  (!right && index.Constant(node.inputs[1]));
  if (has_other_constant) {
    layer.obstacle = "its weights are not float32";
  } else if (left && right) {
    layer.obstacle = "its result is a constant";
  } else if (right) {
    layer.activations = {0};
    // Kernels take a scale for each channel of a matrix, but not of a stack.
    std::optional<int> axis;
    if (right->rank() == 2) axis = node.Get<int64_t>("transB", 0) != 0 ? 0 : 1;
    layer.weights = {{1, is_conv && right->rank() > 2 ? 0 : axis}};
  } else if (is_conv) {
    layer.obstacle = "its weights are computed at run time";
  } else if (left) {
    layer.activations = {1};
    layer.weights = {{0, std::nullopt}};
  } else {
    layer.activations = {0, 1};
  }

  if (layer.weights.empty() || !layer.weights[0].channel_axis) {
    if (layer.obstacle.empty() && !node.Input(2).empty()) {
      layer.obstacle = "its bias has no constant weights to go with";
    }
    return;
  }
  const auto is_bias = [&](const std::string& value) {
    const Tensor* bias = index.Constant(value, DType::kFloat32);
    return bias && AllFinite(*bias) &&
           bias->shape() ==
               Shape{right->shape()[*layer.weights[0].channel_axis]};
  };
  if (!node.Input(2).empty() && !is_bias(node.Input(2))) {
    layer.obstacle = "its bias is not a finite constant";
  }
  const Node* next = index.SoleConsumer(node.outputs[0]);
  if (node.Is("MatMul") && next && next->Is("Add") &&
      is_bias(OtherInput(*next, node.outputs[0]))) {
    layer.bias_add = next;
  }
}

// Settings for which the runtime's integer kernel is missing or differs.
bool HasIntegerForm(const GraphIndex& index, const Node& node) {
  if (node.Is("Clip")) return MatchClamp(index, node).has_value();
  if (node.Is("MaxPool")) return node.outputs.size() == 1;
  if (node.Is("AveragePool")) {
    return !node.attributes.contains("dilations") &&
           node.Get<int64_t>("ceil_mode", 0) == 0;
  }
  return !node.Is("Resize") ||
         (node.Get<std::string>("mode", "nearest") == "nearest" &&
          node.Get<std::string>("coordinate_transformation_mode", "") !=
              "tf_crop_and_resize");
}

void AddActivation(const GraphIndex& index, Layer& layer) {
  const Node* next = index.SoleConsumer(layer.output());
  if (!next) return;
  // A grid always holds zero, so it can stand in only for a clamp that does.
  const auto bounds = MatchClamp(index, *next);
  if (layer.GivesIntegers() ? bounds && bounds->low <= 0 && bounds->high >= 0
                            : MatchActivation(index, *next).has_value()) {
    layer.activation = next;
  }
}

// Goes backward from each place of the hazard, as far as integers would come.
void Avoid(const Hazard& hazard, std::vector<Layer>& layers) {
  absl::flat_hash_set<std::string> leading;
  for (Layer& layer : std::views::reverse(layers)) {
    const Node& node = *layer.node;
    const bool leads = std::ranges::any_of(
        layer.last().outputs,
        [&](const std::string& output) { return leading.contains(output); });
    if (!leads && !hazard.is_at(node)) continue;
    if (hazard.op.empty() && layer.role == kProduct) {
      layer.rounding = Output::kFloat;
    } else if (hazard.op.empty() ? layer.obstacle.empty()
                                 : node.Is(hazard.op)) {
      layer.obstacle = hazard.reason;
    }
    if (hazard.is_at(node) || hazard.passes(node, layer.role)) {
      leading.insert(node.inputs.begin(), node.inputs.end());
    }
  }
}

Output OutputOf(const Node& node, Role role, const Target& target) {
  if (role != kProduct) {
    return role == kResidual ? Output::kFloat : Output::kRounded;
  }
  return IsMatrixProduct(node) ? target.matmul_output : target.conv_output;
}

Layer MakeLayer(const GraphIndex& index, const Node& node,
                const Target& target) {
  Role role = IsEmbedding(index, node) && !target.rounds_everything
                  ? kStorage
                  : target.RoleOf(node);
  if (node.note == kOutliersNote) role = kFloat;
  Layer layer{&node, role, OutputOf(node, role, target)};
  layer.prequantized = ReadsDequantized(index, node);
  if (role == kProduct && node.Is("ConvTranspose")) {
    DescribeTransposedConv(index, layer);
  } else if (role == kProduct) {
    DescribeProduct(index, layer);
  } else if (role == kResidual) {
    DescribeResidual(index, layer);
  } else if (role == kStorage) {
    DescribeStorage(index, layer);
  } else if (role != kFloat && target.rounds_everything) {
    DescribeOperands(index, layer);
  } else if (role == kFloat || !HasIntegerForm(index, node)) {
    layer.obstacle = node.Is("Softmax")
                         ? "a softmax is too sensitive for 8 bits"
                         : kNoKernel;
  } else {
    layer.activations.resize(role == kMovement ? 1 : node.inputs.size());
    std::iota(layer.activations.begin(), layer.activations.end(), 0);
    if (role == kArithmetic && target.stays_in_integers) {
      DescribeConstantOperand(index, layer);
    }
  }
  for (const WeightInput& input : layer.weights) {
    const Tensor& weights = *index.Constant(node.inputs[input.position]);
    if (weights.size() == 0 || !AllFinite(weights)) {
      layer.obstacle = "its weights are empty or not finite";
      layer.weights.clear();
      break;
    }
  }
  // A fixed grid cannot stand in for a clamp.
  const bool has_fixed_range = target.fixed_range && target.fixed_range(node);
  if (role == kProduct || (role == kArithmetic && !has_fixed_range)) {
    AddActivation(index, layer);
  }
  return layer;
}

}  // namespace

const Node& Layer::last() const { return *Nodes().back(); }

std::vector<const Node*> Layer::Nodes() const {
  std::vector<const Node*> nodes = {node, bias_add, activation};
  std::erase(nodes, nullptr);
  return nodes;
}

bool Layer::IsDense() const {
  return IsMatrixProduct(*node) && !weights.empty() && weights[0].channel_axis;
}

std::vector<std::string> Layer::Inputs() const {
  std::vector<std::string> inputs;
  inputs.reserve(activations.size());
  for (const int position : activations) {
    inputs.push_back(node->inputs[position]);
  }
  return inputs;
}

const std::string& Layer::Bias() const {
  return bias_add ? OtherInput(*bias_add, node->outputs[0]) : node->Input(2);
}

std::vector<Layer> FindLayers(const GraphIndex& index, const Target& target) {
  std::vector<Layer> layers;
  absl::flat_hash_set<const Node*> taken;
  for (const Node* node : index.Nodes()) {
    if (taken.contains(node) || !node->subgraphs.empty() ||
        node->Is("Constant") || node->op == "QuantizeLinear" ||
        node->op == "DequantizeLinear") {
      continue;
    }
    const DType type = index.TypeOf(node->outputs[0]).element;
    if (type != DType::kUnknown && !IsFloat(type)) continue;
    Layer& layer = layers.emplace_back(MakeLayer(index, *node, target));
    if (type != DType::kUnknown && type != DType::kFloat32) {
      layer = {.node = node, .obstacle = "it computes in " + DTypeName(type)};
    }
    for (const Node* member : layer.Nodes()) taken.insert(member);
  }
  if (target.hazard) Avoid(*target.hazard, layers);
  return layers;
}

}  // namespace quantd
