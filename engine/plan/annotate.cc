#include <ranges>

#include "engine/plan/outline.h"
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

Grid AnnotateWeights(const GraphIndex& index, const Layer& layer,
                     const WeightInput& input, bool integer, Width width,
                     const Target& target) {
  Scheme scheme = layer.scheme;
  if (width != Width::kAsAsked) scheme.weight_bits.reset();
  Grid grid;
  grid.name = layer.node->inputs[input.position];
  if (scheme.per_channel) grid.axis = input.channel_axis;
  if (!integer && layer.IsDense()) grid.block_size = scheme.block_size;
  const int bits = scheme.weight_bits.value_or(8);
  const bool at_risk = integer && target.may_saturate && !scheme.IsWide() &&
                       AddsInPairs(index, layer);
  // u8 x u8 never saturates, and kernels want a left operand like activations.
  const bool as_unsigned =
      integer && !IsSigned(scheme.input_type) &&
      (input.position == 0 ||
       (at_risk && scheme.weight_bits == 8 && target.in_onnx_runtime));
  DType type = scheme.weight_type.value_or(SmallestType(bits, !as_unsigned));
  // Weights that are only stored are cast and scaled, with no zero point.
  if (!integer && !IsSigned(type)) type = SmallestType(BitWidth(type), true);
  grid.SpanSymmetric(type, at_risk && !scheme.weight_bits
                               ? kMaxUnsaturatedWeight
                               : LimitOf(bits));
  if (width == Width::kFourBits) {
    grid.SpanSymmetric(DType::kInt8, kMultipliedLimit);
    grid.has_multipliers = true;
  }
  return grid;
}

void Annotate(const Network& network, const Vetoes& vetoes, Plan& plan) {
  const auto schemes = ActivationSchemes(network.layers, plan);
  absl::flat_hash_set<std::string> read;
  for (const Layer& layer : network.layers) {
    if (!plan[layer].IsInteger()) continue;
    for (const std::string& input : plan[layer].InputsOf(layer)) {
      read.insert(input);
    }
  }
  const auto add_grid = [&](const std::string& name) {
    const Scheme& scheme = *schemes.at(name);
    Grid& grid = plan.activations[name];
    grid.name = name;
    if (scheme.symmetric) {
      grid.SpanSymmetric(scheme.input_type, LimitOf(scheme.input_bits));
    } else {
      grid.SpanBits(scheme.input_type, scheme.input_bits);
    }
  };
  for (const Layer& layer : network.layers) {
    LayerChoice& choice = plan[layer];
    if (!choice.IsQuantized()) continue;
    const auto veto = vetoes.find(layer.id());
    const Width width =
        veto == vetoes.end() ? Width::kAsAsked : veto->second.width;
    for (const WeightInput& input : layer.weights) {
      choice.weights.push_back(AnnotateWeights(network.index, layer, input,
                                               choice.IsInteger(), width,
                                               network.target()));
    }
    if (!choice.IsInteger()) continue;
    choice.inputs = plan[layer].InputsOf(layer);
    for (const std::string& output : layer.last().outputs) {
      const bool rounds =
          layer.rounding == Output::kRounded ||
          (layer.rounding == Output::kOnDemand && read.contains(output));
      if (rounds && !output.empty()) choice.outputs.push_back(output);
    }
    std::ranges::for_each(choice.inputs, add_grid);
    std::ranges::for_each(choice.outputs, add_grid);
  }
}

// Gives tied layers one grid, so that their integers are equal and can be
// stored once.
void AgreeOnGrids(const Tie& tie, std::span<const Layer> layers, Plan& plan) {
  bool keeps_floats = false;
  // By the bits that were asked for: only the target's own limit is passed on.
  // Other operators that only store weights lay them out in their own way.
  const auto kind = [&](size_t i) {
    return std::pair(
        layers[i].scheme.weight_bits,
        layers[i].role == Role::kStorage && !layers[i].node->Is("Gather"));
  };
  std::map<std::pair<std::optional<int>, bool>, int> limits;
  int64_t block_size = 0;
  for (const size_t i : tie) {
    keeps_floats |= plan[layers[i]].precision == v1::PRECISION_FLOAT;
    for (const Grid& grid : plan[layers[i]].weights) {
      int& least = limits.try_emplace(kind(i), grid.Limit()).first->second;
      least = std::min(least, grid.Limit());
      block_size = std::max(block_size, grid.block_size);
    }
  }
  for (const size_t i : tie) {
    LayerChoice& choice = plan[layers[i]];
    const bool is_lookup = layers[i].node->Is("Gather");
    if (keeps_floats && is_lookup && choice.IsQuantized()) {
      choice = {v1::PRECISION_FLOAT, "a float layer has the same weights"};
    }
    for (Grid& grid : choice.weights) {
      grid.SpanSymmetric(grid.type, limits.at(kind(i)));
      if (is_lookup && layers[i].scheme.block_size == block_size) {
        grid.block_size = block_size;
      }
    }
  }
}

}  // namespace

Plan Outline(const Network& network, const Vetoes& vetoes) {
  Plan plan = Partition(network, vetoes);
  Annotate(network, vetoes, plan);
  if (network.target().Has(Rung::kWideActivations)) {
    ChooseWidths(network, vetoes, plan);
  }
  for (const Tie& tie : network.ties) AgreeOnGrids(tie, network.layers, plan);
  return plan;
}

absl::flat_hash_map<std::string, const Scheme*> ActivationSchemes(
    std::span<const Layer> layers, const Plan& plan) {
  absl::flat_hash_map<std::string, const Scheme*> schemes;
  for (const Layer& layer : std::views::reverse(layers)) {
    if (!plan[layer].IsInteger()) continue;
    const Scheme* wanted = &layer.scheme;
    for (const std::string& output : layer.last().outputs) {
      const Scheme* read = schemes.try_emplace(output, wanted).first->second;
      if (layer.role == Role::kMovement && read->priority >= wanted->priority) {
        wanted = read;
      }
    }
    for (const std::string& input : plan[layer].InputsOf(layer)) {
      const Scheme*& scheme = schemes[input];
      if (!scheme || wanted->priority > scheme->priority) scheme = wanted;
    }
  }
  return schemes;
}

bool CanSaturate(const Network& network, const Plan& plan) {
  return std::ranges::any_of(network.layers, [&](const Layer& layer) {
    if (!plan[layer].IsInteger() || layer.role != Role::kProduct ||
        layer.scheme.IsWide()) {
      return false;
    }
    // The right operand is an activation, or else the weights.
    if (!network.index.Constant(layer.node->inputs[1])) {
      return IsSigned(layer.scheme.input_type);
    }
    const Grid& grid = plan[layer].weights[0];
    return AddsInPairs(network.index, layer) && grid.type == DType::kInt8 &&
           std::max(grid.max, -grid.min) > kMaxUnsaturatedWeight;
  });
}

}  // namespace quantd
