#include "engine/measure/cost_model.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "absl/container/flat_hash_set.h"
#include "engine/graph/linear.h"
#include "engine/graph/match.h"
#include "engine/graph/operators.h"

namespace quantd {
namespace {

// A convolution with fewer input channels leaves integer kernels' vectors
// mostly empty.
constexpr int64_t kNarrowInput = 8;

// Some work, as multiplications and as passes over an element.
struct Work {
  double multiplications = 0;
  double elements = 0;
};

Work OfProduct(const Network& network, const Layer& layer, bool is_integer,
               double multiplications, double outputs) {
  const std::optional<Linear> linear = Linear::Of(network.index, *layer.node);
  const double weights = linear ? linear->weights->size() : 0;
  if (linear && linear->groups > 1 && linear->channels == 1) {
    return is_integer ? Work{1.8 * multiplications, 3 * outputs}
                      : Work{1.5 * multiplications, 2.3 * outputs};
  }
  if (!is_integer) {
    // Float convolutions work on whole vectors of channels.
    const auto padding = [lanes =
                              network.target().costs.lanes](int64_t channels) {
      return std::ceil(1.0 * channels / lanes) * lanes / channels;
    };
    if (linear && !linear->is_matrix) {
      outputs *= padding(linear->outputs);
      multiplications *=
          padding(linear->outputs) *
          (linear->channels < kNarrowInput ? 1 : padding(linear->channels));
    }
    return {multiplications, (0.8 * outputs) + (0.6 * weights)};
  }
  const bool is_narrow =
      linear && !linear->is_matrix && linear->channels < kNarrowInput;
  return {network.target().costs.integer_multiplication * multiplications,
          ((is_narrow ? 10 : 1.1) * outputs) + (0.15 * weights)};
}

// Passes over each element of the output.
double PassesOf(const GraphIndex& index, const Layer& layer, bool is_integer,
                bool follows_float_conv) {
  static const auto& renaming =
      *new OperatorSet("Flatten Reshape Squeeze Unsqueeze");
  const Node& node = *layer.node;
  if (renaming.Has(node)) return 0;
  if (is_integer) return node.Is("Concat") ? 2.5 : 1.2;
  // A float convolution takes in its activation, and a residual sum.
  if (follows_float_conv && (node.Is("Add") || MatchActivation(index, node))) {
    return 0;
  }
  if (node.Is("HardSwish")) return 2.4;
  return node.Is("Concat") ? 0.8 : 1.2;
}

}  // namespace

double PredictedTime(const Network& network, const Workload& work,
                     const Plan& plan) {
  Work total;
  absl::flat_hash_set<std::string> integers;
  absl::flat_hash_set<std::string> convolved;  // In float.
  absl::flat_hash_set<std::string> converted;
  for (size_t i = 0; i < network.layers.size(); ++i) {
    const Layer& layer = network.layers[i];
    const LayerChoice& choice = plan[layer];
    bool follows_float_conv = false;
    for (const std::string& input : layer.node->inputs) {
      follows_float_conv |= convolved.contains(input);
      const bool wants_integers = std::ranges::count(choice.inputs, input) > 0;
      if (wants_integers == integers.contains(input) ||
          !converted.insert(input).second) {
        continue;
      }
      // Integer convolutions also have a layout of their own.
      const bool is_image =
          !IsMatrixProduct(*layer.node) && network.index.RankOf(input) != 2;
      total.elements += (is_image ? 2.2 : 0.8) * work.ElementsOf(input);
    }
    integers.insert(choice.outputs.begin(), choice.outputs.end());
    const double outputs = work.ElementsOf(layer.output());
    if (choice.dynamic_range) {
      total.elements += 1.5 * work.ElementsOf(layer.node->inputs[0]);
    }
    if (!choice.output_channel_factors.empty()) total.elements += outputs;
    const double widths =
        network.target().Has(Rung::kWideActivations) && plan.IsWide(choice) ? 2
                                                                            : 1;
    if (layer.role != Role::kProduct) {
      total.elements += widths *
                        PassesOf(network.index, layer, choice.IsInteger(),
                                 follows_float_conv) *
                        outputs;
      continue;
    }
    const Work own = OfProduct(network, layer, choice.IsInteger(),
                               work.multiplications[i], outputs);
    total.multiplications += widths * own.multiplications;
    total.elements += widths * own.elements;
    if (layer.node->Is("Conv") && !choice.IsInteger()) {
      convolved.insert(layer.output());
    }
  }
  return total.multiplications +
         (network.target().costs.element * total.elements);
}

double PredictedFloatTime(const Network& network, const Workload& work) {
  Plan floats;
  for (const Layer& layer : network.layers) {
    floats.layers[layer.id()] = {v1::PRECISION_FLOAT};
  }
  return PredictedTime(network, work, floats);
}

}  // namespace quantd
