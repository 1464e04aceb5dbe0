#include "engine/quantize/layers.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "engine/graph/match.h"
#include "engine/graph/tensor_cast.h"

namespace quantd {
namespace {

using enum Role;

// Softmax has an integer kernel too, but is left out on purpose: its input is
// where attention masks arrive, and they must never set a range.
constexpr auto kRoles = std::to_array<std::pair<std::string_view, Role>>({
    {"Conv", kProduct},
    {"Gemm", kProduct},
    {"MatMul", kProduct},
    {"ConvTranspose", kStorage},
    {"GRU", kStorage},
    {"LSTM", kStorage},
    {"RNN", kStorage},
    {"Add", kArithmetic},
    {"AveragePool", kArithmetic},
    {"Concat", kArithmetic},
    {"GlobalAveragePool", kArithmetic},
    {"LeakyRelu", kArithmetic},
    {"Mul", kArithmetic},
    {"Sigmoid", kArithmetic},
    {"DepthToSpace", kMovement},
    {"Expand", kMovement},
    {"Flatten", kMovement},
    {"Gather", kMovement},
    {"MaxPool", kMovement},
    {"Reshape", kMovement},
    {"Resize", kMovement},
    {"Slice", kMovement},
    {"Split", kMovement},
    {"Squeeze", kMovement},
    {"Transpose", kMovement},
    {"Unsqueeze", kMovement},
});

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
  for (int position = 1; position <= (node.Is("ConvTranspose") ? 1 : 2);
       ++position) {
    const Tensor* weights =
        index.Constant(node.Input(position), DType::kFloat32);
    if (weights && weights->rank() > 2) layer.weights.push_back({position, 1});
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
bool HasIntegerForm(const Node& node) {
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

Layer MakeLayer(const GraphIndex& index, const Node& node) {
  Layer layer{&node, IsEmbedding(index, node) ? kStorage : RoleOf(node)};
  layer.prequantized = ReadsDequantized(index, node);
  if (layer.role == kProduct) {
    DescribeProduct(index, layer);
  } else if (layer.role == kStorage) {
    DescribeStorage(index, layer);
  } else if (layer.role == kFloat || !HasIntegerForm(node)) {
    layer.obstacle = node.Is("Softmax")
                         ? "a softmax is too sensitive for 8 bits"
                         : kNoKernel;
  } else {
    layer.activations.resize(layer.role == kMovement ? 1 : node.inputs.size());
    std::iota(layer.activations.begin(), layer.activations.end(), 0);
  }
  for (const WeightInput& input : layer.weights) {
    const Tensor& weights = *index.Constant(node.inputs[input.position]);
    if (weights.size() == 0 || !AllFinite(weights)) {
      layer.obstacle = "its weights are empty or not finite";
      layer.weights.clear();
      break;
    }
  }
  if (layer.role == kProduct || layer.role == kArithmetic) {
    AddActivation(index, layer);
  }
  return layer;
}

}  // namespace

Role RoleOf(const Node& node) {
  const auto found = std::ranges::find_if(
      kRoles, [&](const auto& entry) { return node.Is(entry.first); });
  return found == kRoles.end() ? kFloat : found->second;
}

const Node& Layer::last() const { return *Nodes().back(); }

std::vector<const Node*> Layer::Nodes() const {
  std::vector<const Node*> nodes = {node, bias_add, activation};
  std::erase(nodes, nullptr);
  return nodes;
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

std::vector<Layer> FindLayers(const GraphIndex& index) {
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
    Layer& layer = layers.emplace_back(MakeLayer(index, *node));
    if (type != DType::kUnknown && type != DType::kFloat32) {
      layer = {.node = node, .obstacle = "it computes in " + DTypeName(type)};
    }
    for (const Node* member : layer.Nodes()) taken.insert(member);
  }
  return layers;
}

}  // namespace quantd
