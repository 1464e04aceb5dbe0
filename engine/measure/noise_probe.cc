#include "engine/measure/noise_probe.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace quantd {
namespace {

// `factors`, if any, are those of a convolution's levelled channels.
Value Rounded(const Value& value, const Grid& grid,
              std::span<const float> factors) {
  const Tensor source = factors.empty() ? value.tensor : value.ChannelsLast();
  Value rounded{Tensor::Allocate(DType::kFloat32, source.shape()),
                value.channels_last || !factors.empty()};
  const std::span<float> values = rounded.tensor.mutable_values<float>();
  std::ranges::copy(source.values<float>(), values.begin());
  for (size_t i = 0; i < values.size() && !factors.empty(); ++i) {
    values[i] /= factors[i % factors.size()];
  }
  grid.Round(values);
  for (size_t i = 0; i < values.size() && !factors.empty(); ++i) {
    values[i] *= factors[i % factors.size()];
  }
  return rounded;
}

}  // namespace

std::map<std::string, std::vector<std::string>> GridFamilies(
    const Network& network, const Plan& plan) {
  std::map<std::string, std::vector<std::string>> families;
  std::map<std::string, std::string> founder_of;
  const auto add = [&](const std::string& tensor, const std::string& founder) {
    if (founder_of.try_emplace(tensor, founder).second) {
      families[founder].push_back(tensor);
    }
  };
  for (const Layer& layer : network.layers) {
    if (network.index.GraphOf(*layer.node) != &network.model().graph) continue;
    const LayerChoice& choice = plan[layer];
    for (const std::string& input : choice.inputs) add(input, input);
    for (const std::string& output : choice.outputs) {
      add(output, layer.role == Role::kMovement
                      ? founder_of.at(choice.inputs[0])
                      : output);
    }
  }
  return families;
}

Disturbance RoundingOf(const Steps& steps, const Plan& plan,
                       const std::string& tensor) {
  const Grid& grid = plan.activations.at(tensor);
  // The step that makes it, or for an input of the model the first that reads
  // it.
  for (size_t i = 0;; ++i) {
    const Step& step = steps[i];
    const Graph& piece = step.floats.model().graph;
    const bool makes =
        std::ranges::count(piece.outputs, tensor, &Port::name) > 0;
    if (!makes && std::ranges::count(piece.inputs, tensor, &Port::name) == 0) {
      continue;
    }
    std::span<const float> factors;
    if (makes && step.layer) {
      factors = plan[*step.layer].output_channel_factors;
    }
    return {i, [&grid, &step, factors, makes](Frontier& frontier) {
              Value& value = frontier.at(grid.name);
              value = Rounded(value, grid, factors);
              return makes ? absl::OkStatus() : step.floats.Run(frontier);
            }};
  }
}

}  // namespace quantd
