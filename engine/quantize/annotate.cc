#include "engine/quantize/annotate.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "engine/quantize/grids.h"
#include "engine/quantize/partition.h"
#include "engine/runtime/conv_geometry.h"
#include "engine/runtime/split_weights.h"

namespace quantd {
namespace {

int LimitOf(int bits) { return (1 << (bits - 1)) - 1; }

// Whether the kernel adds these weights' products in pairs, in 16 bits.
bool AddsInPairs(const GraphIndex& index, const Layer& layer) {
  const Node& node = *layer.node;
  if (layer.role != Role::kProduct) return false;
  const Tensor* weights = index.Constant(node.inputs[1]);
  return weights && !IsDepthwise(node, weights->shape());
}

v1::TensorPlan AnnotateWeights(const GraphIndex& index, const Layer& layer,
                               const WeightInput& input, bool integer,
                               const Rules& rules) {
  const Scheme& scheme = layer.scheme;
  v1::TensorPlan grid;
  grid.set_name(layer.node->inputs[input.position]);
  if (input.channel_axis && scheme.per_channel) {
    grid.set_axis(*input.channel_axis);
  }
  if (!integer && layer.IsDense()) grid.set_block_size(scheme.block_size);
  const int bits = scheme.weight_bits.value_or(8);
  const bool at_risk = integer && rules.may_saturate && !scheme.IsWide() &&
                       AddsInPairs(index, layer);
  // u8 x u8 never saturates, and kernels want a left operand like activations.
  const bool as_unsigned =
      integer && !IsSigned(scheme.input_type) &&
      (input.position == 0 || (at_risk && scheme.weight_bits == 8 &&
                               rules.kernels == Kernels::kOnnxRuntime));
  v1::DataType type =
      scheme.weight_type.value_or(SmallestType(bits, !as_unsigned));
  // Weights that are only stored are cast and scaled, with no zero point.
  if (!integer && !IsSigned(type)) type = SmallestType(BitsOf(type), true);
  SpanSymmetric(
      type,
      at_risk && !scheme.weight_bits ? kMaxUnsaturatedWeight : LimitOf(bits),
      grid);
  return grid;
}

}  // namespace

absl::flat_hash_map<std::string, const Scheme*> ActivationSchemes(
    std::span<const Layer> layers, const v1::Plan& plan) {
  absl::flat_hash_map<std::string, const Scheme*> schemes;
  for (size_t i = layers.size(); i-- > 0;) {
    if (!IsInteger(plan.layers(i))) continue;
    const Layer& layer = layers[i];
    const Scheme* wanted = &layer.scheme;
    for (const std::string& output : layer.last().outputs) {
      const Scheme* read = schemes.try_emplace(output, wanted).first->second;
      if (layer.role == Role::kMovement && read->priority >= wanted->priority) {
        wanted = read;
      }
    }
    for (const std::string& input : layer.Inputs()) {
      const Scheme*& scheme = schemes[input];
      if (!scheme || wanted->priority > scheme->priority) scheme = wanted;
    }
  }
  return schemes;
}

void Annotate(const GraphIndex& index, std::span<const Layer> layers,
              const Rules& rules, v1::Plan& plan) {
  const auto schemes = ActivationSchemes(layers, plan);
  absl::flat_hash_set<std::string> read;
  for (size_t i = 0; i < layers.size(); ++i) {
    if (!IsInteger(plan.layers(i))) continue;
    for (const std::string& input : layers[i].Inputs()) read.insert(input);
  }
  absl::flat_hash_set<std::string> annotated;
  const auto add_grid = [&](const std::string& name) {
    if (!annotated.insert(name).second) return;
    const Scheme& scheme = *schemes.at(name);
    v1::TensorPlan& grid = *plan.add_activations();
    grid.set_name(name);
    if (scheme.symmetric) {
      SpanSymmetric(scheme.input_type, LimitOf(scheme.input_bits), grid);
    } else {
      SpanBits(scheme.input_type, scheme.input_bits, grid);
    }
  };

  for (size_t i = 0; i < layers.size(); ++i) {
    const Layer& layer = layers[i];
    v1::LayerPlan& decided = *plan.mutable_layers(i);
    const bool integer = IsInteger(decided);
    if (!integer && decided.precision() != v1::PRECISION_WEIGHTS_ONLY) continue;
    for (const WeightInput& input : layer.weights) {
      *decided.add_weights() =
          AnnotateWeights(index, layer, input, integer, rules);
    }
    if (!integer) continue;
    decided.set_dynamic_range(layer.IsDynamic());
    for (const std::string& input : layer.Inputs()) decided.add_inputs(input);
    for (const std::string& output : layer.last().outputs) {
      const bool rounds =
          layer.rounding == Output::kRounded ||
          (layer.rounding == Output::kOnDemand && read.contains(output));
      if (rounds && !output.empty()) decided.add_outputs(output);
    }
    std::ranges::for_each(decided.inputs(), add_grid);
    std::ranges::for_each(decided.outputs(), add_grid);
  }
}

bool CanSaturate(const GraphIndex& index, std::span<const Layer> layers,
                 const v1::Plan& plan) {
  for (size_t i = 0; i < layers.size(); ++i) {
    const v1::LayerPlan& decided = plan.layers(i);
    if (!IsInteger(decided) || layers[i].role != Role::kProduct) continue;
    if (layers[i].scheme.IsWide()) continue;
    // The right operand is a signed activation, or else the weights.
    if (!index.Constant(layers[i].node->inputs[1])) {
      if (IsSigned(layers[i].scheme.input_type)) return true;
    } else if (const v1::TensorPlan& grid = decided.weights(0);
               AddsInPairs(index, layers[i]) &&
               grid.type() == v1::DATA_TYPE_INT8 &&
               std::max(grid.max(), -grid.min()) > kMaxUnsaturatedWeight) {
      return true;
    }
  }
  return false;
}

}  // namespace quantd
