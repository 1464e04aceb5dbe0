#include "engine/methods/smooth.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/methods/balance.h"

namespace quantd {
namespace {

// What a Mul has to gain to earn its time.
constexpr double kMinGainDb = 3;

}  // namespace

SmoothingSites FindSmoothingSites(const Network& network, const Plan& outline,
                                  const ChannelTrace& trace) {
  SmoothingSites sites;
  // In the integer format the Mul would round first, and so gain nothing.
  if (!network.options.smooth() || network.target().stays_in_integers) {
    return sites;
  }
  for (const Layer& layer : network.layers) {
    const Node& node = *layer.node;
    if (outline[layer].IsInteger() && layer.IsDense() &&
        network.index.GraphOf(node) == &network.model().graph &&
        !trace.tensors.contains(node.inputs[0]) &&
        Linear::Match(network.index, node) && !layer.shares_weights) {
      sites[node.inputs[0]].push_back(&layer);
    }
  }
  return sites;
}

void Smooth(const Network& network, const Plan& outline,
            const SmoothingSites& sites, const StatisticsByChannel& statistics,
            RescalingsByNode& rescalings) {
  for (const auto& [tensor, layers] : sites) {
    const ChannelStatistics& seen = statistics.at(tensor);
    if (!seen.is_usable) continue;
    BalanceProblem problem{
        .tensors = {{&seen, {}, std::vector<int>(seen.largest.size())}},
        .allowed = std::vector(seen.largest.size(), kAnyFactor),
        .rounds_adaptively = network.options.adaptive_rounding()};
    std::iota(problem.tensors[0].factors.begin(),
              problem.tensors[0].factors.end(), 0);
    for (const Layer* layer : layers) {
      problem.readers.push_back({*Linear::Match(network.index, *layer->node), 0,
                                 outline[*layer].weights.data(),
                                 layer->scheme.input_bits});
    }
    // The gain must not rest on one sample, nor on the luck of a heavy tail.
    // The factors come from the last, which allows for both.
    std::vector<float> typical(seen.power.size());
    std::ranges::transform(seen.power, typical.begin(),
                           [](double power) { return 4 * std::sqrt(power); });
    Balance balance;
    for (const std::vector<float>& ranges :
         {typical, seen.second_largest, seen.Ranges()}) {
      problem.tensors[0].ranges = ranges;
      balance = ChooseBalance(problem);
      if (balance.gain_db < kMinGainDb) break;
    }
    if (balance.gain_db < kMinGainDb) continue;
    for (const Layer* layer : layers) {
      rescalings[layer->id()].inputs = balance.factors;
      rescalings[layer->id()].multiplies_input = true;
    }
  }
}

}  // namespace quantd
