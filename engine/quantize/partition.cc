#include "engine/quantize/partition.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "engine/graph/match.h"

namespace quantd {
namespace {

using Names = absl::flat_hash_set<std::string>;

void KeepFloat(v1::LayerPlan& plan, std::string_view reason) {
  plan.set_precision(v1::PRECISION_FLOAT);
  plan.set_reason(reason);
}

// The best that the layer could have, whatever its neighbours do.
v1::LayerPlan BestCase(const Layer& layer, const Rules& rules,
                       const Vetoes& vetoes) {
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
    const bool stores = rules.stores_weights ||
                        layer.scheme.precision == v1::PRECISION_WEIGHTS_ONLY;
    if (stores && !layer.weights.empty() &&
        !(vetoed && veto->second.spares_weights)) {
      plan.set_precision(v1::PRECISION_WEIGHTS_ONLY);
      plan.set_float_input(vetoed && veto->second.spares_input);
    }
  }
  return plan;
}

void RequireIntegerInputs(std::span<const Layer> layers, bool rounds_floats,
                          v1::Plan& plan) {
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
  Names convolved;
  const auto is_integer = [&](const std::string& value) {
    return integers.contains(value);
  };
  const auto has_grid = [&](const std::string& value) {
    return rounds_floats || is_integer(value) ||
           read_as_integers.contains(value);
  };
  for (size_t i = 0; i < layers.size(); ++i) {
    const Layer& layer = layers[i];
    if (!IsInteger(plan.layers(i))) continue;
    const std::vector<std::string> inputs = layer.Inputs();
    if (layer.node->Is("Conv")) convolved.insert(layer.output());
    if (layer.role == Role::kResidual) {
      if (!convolved.contains(OtherInput(*layer.node, inputs[0]))) {
        KeepFloat(*plan.mutable_layers(i), "its convolution is float");
      }
    } else if (layer.role != Role::kProduct &&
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
    if (layer.role != Role::kProduct && layer.role != Role::kResidual &&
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

v1::Plan Partition(std::span<const Layer> layers, const Rules& rules,
                   const Vetoes& vetoes) {
  v1::Plan plan;

  for (const Layer& layer : layers) {
    *plan.add_layers() = BestCase(layer, rules, vetoes);
  }
  const bool integer_format = rules.kernels == Kernels::kIntegerFormat;
  RequireIntegerInputs(layers, /*rounds_floats=*/integer_format, plan);
  if (!integer_format) RequireIntegerReaders(layers, plan);
  return plan;
}

}  // namespace quantd
