#include <ranges>

#include "engine/plan/outline.h"
#include "engine/plan/plan.h"

namespace quantd {
namespace {

using Names = absl::flat_hash_set<std::string>;

void KeepFloat(LayerChoice& choice, std::string_view reason) {
  choice.precision = v1::PRECISION_FLOAT;
  choice.reason = reason;
}

// The best that the layer could have, whatever its neighbours do.
LayerChoice BestCase(const Layer& layer, bool stores_weights,
                     const Vetoes& vetoes) {
  if (layer.prequantized) {
    return {v1::PRECISION_PREQUANTIZED, "the model has its own Q/DQ here"};
  }
  const auto found = vetoes.find(layer.id());
  Veto veto =
      found == vetoes.end() ? Veto{.rung = Rung::kInteger} : found->second;
  if (veto.rung < Rung::kWeightsOnly) {
    if (layer.obstacle.empty()) {
      return {.dynamic_range =
                  layer.IsDense() && (layer.scheme.dynamic_range ||
                                      veto.rung == Rung::kDynamicRange)};
    }
    veto.reason = layer.obstacle;
  }
  stores_weights |= layer.scheme.precision == v1::PRECISION_WEIGHTS_ONLY;
  if (!stores_weights || layer.weights.empty() || veto.rung == Rung::kFloat) {
    return {v1::PRECISION_FLOAT, veto.reason};
  }
  return {.precision = v1::PRECISION_WEIGHTS_ONLY,
          .reason = veto.reason,
          .float_input = veto.spares_input};
}

void RequireIntegerInputs(std::span<const Layer> layers, bool rounds_floats,
                          Plan& plan) {
  Names read_as_integers;
  for (const Layer& layer : layers) {
    if (layer.role != Role::kProduct || !plan[layer].IsInteger()) continue;
    for (const std::string& input : plan[layer].InputsOf(layer)) {
      read_as_integers.insert(input);
    }
  }
  Names integers;
  Names convolved;
  const auto is_integer = [&](const std::string& value) {
    return integers.contains(value);
  };
  const auto has_grid = [&](const std::string& value) {
    return rounds_floats || is_integer(value) ||
           read_as_integers.contains(value);
  };
  for (const Layer& layer : layers) {
    if (!plan[layer].IsInteger()) continue;
    const std::vector<std::string> inputs = plan[layer].InputsOf(layer);
    if (layer.node->Is("Conv")) convolved.insert(layer.output());
    if (layer.role == Role::kResidual) {
      if (!convolved.contains(OtherInput(*layer.node, inputs[0]))) {
        KeepFloat(plan[layer], "its convolution is float");
      }
    } else if (layer.role != Role::kProduct &&
               !(std::ranges::any_of(inputs, is_integer) &&
                 std::ranges::all_of(inputs, has_grid))) {
      KeepFloat(plan[layer], "an input is float");
    } else if (layer.GivesIntegers()) {
      integers.insert(layer.last().outputs.begin(), layer.last().outputs.end());
    }
  }
}

void RequireIntegerReaders(std::span<const Layer> layers, Plan& plan) {
  Names wanted;
  const auto is_wanted = [&](const std::string& value) {
    return wanted.contains(value);
  };
  for (const Layer& layer : std::views::reverse(layers)) {
    if (!plan[layer].IsInteger()) continue;
    if (layer.role != Role::kProduct && layer.role != Role::kResidual &&
        std::ranges::none_of(layer.last().outputs, is_wanted)) {
      KeepFloat(plan[layer], "no integer layer reads its output");
      continue;
    }
    for (const std::string& input : plan[layer].InputsOf(layer)) {
      wanted.insert(input);
    }
  }
}

}  // namespace

Plan Partition(const Network& network, const Vetoes& vetoes) {
  const Target& target = network.target();
  const bool stores_weights = target.Has(Rung::kWeightsOnly) &&
                              network.options.preset() != v1::PRESET_TVM;
  Plan plan{network.options};
  plan.layers.reserve(network.layers.size());
  for (const Layer& layer : network.layers) {
    LayerChoice& choice = plan.layers[layer.id()] =
        BestCase(layer, stores_weights, vetoes);
    // Only ONNX Runtime's kernel for blocks rounds its input.
    choice.float_input |= choice.precision == v1::PRECISION_WEIGHTS_ONLY &&
                          !target.in_onnx_runtime &&
                          layer.scheme.block_size > 0;
  }
  if (target.rounds_everything) return plan;
  RequireIntegerInputs(network.layers, target.stays_in_integers, plan);
  if (!target.stays_in_integers) RequireIntegerReaders(network.layers, plan);
  return plan;
}

}  // namespace quantd
