#include "engine/methods/smooth.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <span>
#include <utility>

#include "engine/methods/balance.h"

namespace quantd {
namespace {

// What a Mul has to gain to earn its time.
constexpr double kMinSmoothingGainDb = 3;

// A narrower matrix is as cheap to compute wholly in float.
constexpr int64_t kMinSplitOutputs = 128;
constexpr size_t kMaxOutliers = 16;
// Of the typical channel's largest weight.
constexpr float kOutlierRatio = 4;
// Of the noise of all channels: less does not pay for three more nodes.
constexpr double kMinOutlierShare = 0.4;

std::vector<uint32_t> FindOutliers(const Linear& linear,
                                   std::span<const float> factors) {
  std::vector<float> largest(linear.outputs);
  linear.Changed([&](int64_t output, int64_t input, float weight) {
    largest[output] =
        std::max(largest[output],
                 std::abs(weight) / (factors.empty() ? 1 : factors[input]));
    return weight;
  });
  std::vector<uint32_t> outputs(largest.size());
  std::iota(outputs.begin(), outputs.end(), 0);
  std::ranges::stable_sort(outputs, std::greater(),
                           [&](uint32_t o) { return largest[o]; });
  const float typical = largest[outputs[outputs.size() / 2]];
  outputs.resize(kMaxOutliers);
  std::erase_if(outputs, [&](uint32_t o) {
    return largest[o] <= kOutlierRatio * typical;
  });
  double noise = 0;
  for (const uint32_t o : outputs) noise += largest[o] * largest[o];
  const double all =
      std::inner_product(largest.begin(), largest.end(), largest.begin(), 0.0);
  return noise > kMinOutlierShare * all ? outputs : std::vector<uint32_t>();
}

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
      if (balance.gain_db < kMinSmoothingGainDb) break;
    }
    if (balance.gain_db < kMinSmoothingGainDb) continue;
    for (const Layer* layer : layers) {
      rescalings[layer->id()].inputs = balance.factors;
      rescalings[layer->id()].multiplies_input = true;
    }
  }
}

void SplitOffOutliers(const Network& network, const Plan& outline,
                      RescalingsByNode& rescalings) {
  if (!network.options.smooth() || !network.target().in_onnx_runtime) return;
  for (const Layer& layer : network.layers) {
    const std::optional<Linear> linear =
        Linear::Match(network.index, *layer.node);
    if (!linear || !layer.IsDense() || !outline[layer].IsInteger() ||
        layer.shares_weights || !layer.scheme.fallback ||
        !layer.scheme.per_channel || linear->outputs < kMinSplitOutputs ||
        network.index.GraphOf(*layer.node) != &network.model().graph) {
      continue;
    }
    const auto found = rescalings.find(layer.id());
    std::vector<uint32_t> outliers = FindOutliers(
        *linear, found == rescalings.end() ? std::span<const float>()
                                           : found->second.inputs);
    if (!outliers.empty()) {
      rescalings[layer.id()].float_outputs = std::move(outliers);
    }
  }
}

}  // namespace quantd
