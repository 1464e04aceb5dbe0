#include "engine/quantize/annotate.h"

#include <algorithm>
#include <array>
#include <string>

#include "absl/container/flat_hash_set.h"

namespace quantd {
namespace {

constexpr int kFullWeightLimit = 127;

struct TargetRules {
  v1::Target target;
  // The largest weight that a kernel which adds products in pairs may get.
  int paired_weight_limit;
};

// Without VNNI, x86 adds two u8 x s8 products in a saturating int16, and
// 2 * 255 * 64 is the most that fits. Activations are uint8, since ONNX Runtime
// does not fuse signed ones that have several readers.
constexpr auto kTargets = std::to_array<TargetRules>({{v1::TARGET_X86, 64}});

bool IsDepthwise(const Node& node, const Tensor& weights) {
  const auto groups = node.Get<int64_t>("group", 1);
  return node.Is("Conv") && groups > 1 && weights.shape()[0] == groups &&
         weights.shape()[1] == 1;
}

void SetUint8(v1::TensorPlan& grid) {
  grid.set_type(v1::DATA_TYPE_UINT8);
  grid.set_max(255);
}

v1::TensorPlan AnnotateWeights(const GraphIndex& index, const Layer& layer,
                               const WeightInput& input,
                               v1::Precision precision,
                               const TargetRules& rules) {
  v1::TensorPlan grid;
  grid.set_name(layer.node->inputs[input.position]);
  if (input.channel_axis) grid.set_axis(*input.channel_axis);
  const bool integer = precision == v1::PRECISION_INTEGER;
  if (integer && input.position == 0) {
    // Kernels want the left operand unsigned, and u8 x u8 never saturates.
    SetUint8(grid);
    grid.set_min(1);
    grid.set_zero_point(128);
    return grid;
  }
  const bool paired =
      integer && !IsDepthwise(*layer.node, *index.Constant(grid.name()));
  grid.set_type(v1::DATA_TYPE_INT8);
  grid.set_max(paired ? rules.paired_weight_limit : kFullWeightLimit);
  grid.set_min(-grid.max());
  return grid;
}

}  // namespace

void Annotate(const GraphIndex& index, std::span<const Layer> layers,
              v1::Target target, v1::Plan& plan) {
  const TargetRules& rules =
      *std::ranges::find(kTargets, target, &TargetRules::target);
  absl::flat_hash_set<std::string> annotated = {""};
  const auto add_activation = [&](const std::string& name) {
    if (!annotated.insert(name).second) return;
    v1::TensorPlan& grid = *plan.add_activations();
    grid.set_name(name);
    SetUint8(grid);
  };
  for (size_t i = 0; i < layers.size(); ++i) {
    const Layer& layer = layers[i];
    v1::LayerPlan& layer_plan = *plan.mutable_layers(i);
    const v1::Precision precision = layer_plan.precision();
    if (precision == v1::PRECISION_INTEGER) {
      std::ranges::for_each(layer.Inputs(), add_activation);
      if (layer.GivesIntegers()) {
        std::ranges::for_each(layer.last().outputs, add_activation);
      }
    } else if (precision != v1::PRECISION_WEIGHTS_ONLY) {
      continue;
    }
    for (const WeightInput& input : layer.weights) {
      *layer_plan.add_weights() =
          AnnotateWeights(index, layer, input, precision, rules);
    }
  }
}

}  // namespace quantd
