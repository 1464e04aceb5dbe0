#include "engine/quantize/partition.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"

namespace quantd {
namespace {

constexpr uint32_t kPlanFormatVersion = 1;

using Names = absl::flat_hash_set<std::string>;

void KeepFloat(v1::LayerPlan& plan, std::string_view reason) {
  plan.set_precision(v1::PRECISION_FLOAT);
  plan.set_reason(reason);
}

bool IsInteger(const v1::LayerPlan& plan) {
  return plan.precision() == v1::PRECISION_INTEGER;
}

// The best that the layer could have, whatever its neighbours do.
v1::LayerPlan BestCase(const Layer& layer, const Vetoes& vetoes) {
  v1::LayerPlan plan;
  plan.set_name(layer.node->name);
  plan.set_op_type(layer.node->op);
  plan.set_precision(v1::PRECISION_INTEGER);
  const auto veto = vetoes.find(layer.node->name);
  const bool vetoed = veto != vetoes.end();
  if (layer.prequantized) {
    plan.set_precision(v1::PRECISION_PREQUANTIZED);
    plan.set_reason("the model has its own Q/DQ here");
  } else if (vetoed || !layer.obstacle.empty()) {
    KeepFloat(plan, vetoed ? veto->second.reason : layer.obstacle);
    if (!layer.weights.empty() && !(vetoed && veto->second.spares_weights)) {
      plan.set_precision(v1::PRECISION_WEIGHTS_ONLY);
    }
  }
  return plan;
}

void RequireIntegerInputs(std::span<const Layer> layers, v1::Plan& plan) {
  Names read_as_integers;
  for (size_t i = 0; i < layers.size(); ++i) {
    if (layers[i].role != Role::kProduct || !IsInteger(plan.layers(i))) {
      continue;
    }
    for (const std::string& input : layers[i].Inputs()) {
      read_as_integers.insert(input);
    }
  }
  Names integers;
  const auto is_integer = [&](const std::string& value) {
    return integers.contains(value);
  };
  const auto has_grid = [&](const std::string& value) {
    return is_integer(value) || read_as_integers.contains(value);
  };
  for (size_t i = 0; i < layers.size(); ++i) {
    const Layer& layer = layers[i];
    if (!IsInteger(plan.layers(i))) continue;
    const std::vector<std::string> inputs = layer.Inputs();
    if (layer.role != Role::kProduct &&
        !(std::ranges::any_of(inputs, is_integer) &&
          std::ranges::all_of(inputs, has_grid))) {
      KeepFloat(*plan.mutable_layers(i), "an input is float");
    } else if (layer.GivesIntegers()) {
      integers.insert(layer.last().outputs.begin(), layer.last().outputs.end());
    }
  }
}

void RequireIntegerReaders(std::span<const Layer> layers, v1::Plan& plan) {
  Names wanted;
  for (size_t i = layers.size(); i-- > 0;) {
    const Layer& layer = layers[i];
    if (!IsInteger(plan.layers(i))) continue;
    if (layer.role != Role::kProduct &&
        std::ranges::none_of(layer.last().outputs,
                             [&](const std::string& output) {
                               return wanted.contains(output);
                             })) {
      KeepFloat(*plan.mutable_layers(i), "no integer layer reads its output");
      continue;
    }
    for (const std::string& input : layer.Inputs()) wanted.insert(input);
  }
}

}  // namespace

v1::Plan Partition(std::span<const Layer> layers, const Vetoes& vetoes) {
  v1::Plan plan;
  plan.set_format_version(kPlanFormatVersion);
  for (const Layer& layer : layers) {
    *plan.add_layers() = BestCase(layer, vetoes);
  }
  RequireIntegerInputs(layers, plan);
  RequireIntegerReaders(layers, plan);
  return plan;
}

Vetoes Exclude(std::span<const Layer> layers,
               std::span<const std::string> nodes) {
  const Names excluded(nodes.begin(), nodes.end());
  Vetoes vetoes;
  for (const Layer& layer : layers) {
    for (const Node* node : layer.Nodes()) {
      if (std::ranges::any_of(node->origins, [&](const std::string& origin) {
            return excluded.contains(origin);
          })) {
        vetoes[layer.node->name] = {"it was excluded", /*spares_weights=*/true};
      }
    }
  }
  return vetoes;
}

}  // namespace quantd
