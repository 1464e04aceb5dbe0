#include "engine/refine/noise_probe.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "absl/status/status_macros.h"
#include "engine/quantize/grids.h"
#include "engine/refine/effort.h"
#include "engine/runtime/ort_session.h"

namespace quantd {
namespace {

constexpr size_t kMinSamples = 2;
// What a step costs besides its products, in multiplications.
constexpr double kStepOverhead = 1e6;

// `factors`, if any, are those of a convolution's levelled channels.
Value Rounded(const Value& value, const v1::TensorPlan& grid,
              std::span<const float> factors) {
  const Tensor source = factors.empty() ? value.tensor : value.ChannelsLast();
  Value rounded{Tensor::Allocate(DType::kFloat32, source.shape()),
                value.channels_last || !factors.empty()};
  const std::span<float> values = rounded.tensor.mutable_values<float>();
  std::ranges::copy(source.values<float>(), values.begin());
  for (size_t i = 0; i < values.size() && !factors.empty(); ++i) {
    values[i] /= factors[i % factors.size()];
  }
  RoundToGrid(grid, values);
  for (size_t i = 0; i < values.size() && !factors.empty(); ++i) {
    values[i] *= factors[i % factors.size()];
  }
  return rounded;
}

}  // namespace

absl::StatusOr<std::vector<Difference>> CompareOutputs(const Graph& graph,
                                                       const Frontier& expected,
                                                       const Frontier& actual) {
  std::vector<Difference> differences(graph.outputs.size());
  for (size_t i = 0; i < differences.size(); ++i) {
    const std::string& name = graph.outputs[i].name;
    if (!expected.contains(name)) continue;  // A constant.
    ASSIGN_OR_RETURN(const std::vector<Tensor> wanted,
                     TensorsIn(expected.at(name)));
    ASSIGN_OR_RETURN(const std::vector<Tensor> got, TensorsIn(actual.at(name)));
    differences[i] = Compare(wanted, got);
  }
  return differences;
}

std::map<std::string, std::vector<std::string>> GridFamilies(
    const Network& network, const v1::Plan& plan) {
  std::map<std::string, std::vector<std::string>> families;
  std::map<std::string, std::string> founder_of;
  const auto add = [&](const std::string& tensor, const std::string& founder) {
    if (founder_of.try_emplace(tensor, founder).second) {
      families[founder].push_back(tensor);
    }
  };
  for (size_t i = 0; i < network.layers.size(); ++i) {
    const Layer& layer = network.layers[i];
    if (network.index.GraphOf(*layer.node) != &network.model().graph) continue;
    const v1::LayerPlan& decided = plan.layers(i);
    for (const std::string& input : decided.inputs()) add(input, input);
    for (const std::string& output : decided.outputs()) {
      add(output, layer.role == Role::kMovement
                      ? founder_of.at(decided.inputs(0))
                      : output);
    }
  }
  return families;
}

Disturbance RoundingOf(const Steps& steps, const v1::Plan& plan,
                       const std::string& tensor) {
  const v1::TensorPlan& grid =
      *std::ranges::find(plan.activations(), tensor, &v1::TensorPlan::name);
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
      factors = plan.layers(*step.layer).output_channel_factors();
    }
    return {i, [&grid, &step, factors, makes](Frontier& frontier) {
              Value& value = frontier.at(grid.name());
              value = Rounded(value, grid, factors);
              return makes ? absl::OkStatus() : step.floats.Run(frontier);
            }};
  }
}

absl::StatusOr<std::vector<double>> MeasureNoise(
    const Steps& steps, const Workload& work,
    std::span<const Disturbance> disturbances, const SampleSet& samples,
    const SampleRunner& runner) {
  using Differences = std::vector<std::vector<Difference>>;
  const Graph& graph = steps.network().model().graph;
  const auto measure =
      [&](const Sample& sample) -> absl::StatusOr<Differences> {
    Frontier expected = steps.Start(sample);
    RETURN_IF_ERROR(steps.Finish(0, expected));
    Differences differences(disturbances.size());
    Frontier frontier = steps.Start(sample);
    RETURN_IF_ERROR(steps.Finish(
        0, frontier, [&](size_t step, const Frontier& values) -> absl::Status {
          for (size_t i = 0; i < disturbances.size(); ++i) {
            if (disturbances[i].step != step) continue;
            Frontier disturbed = values;
            RETURN_IF_ERROR(disturbances[i].apply(disturbed));
            steps[step].Expire(disturbed);
            RETURN_IF_ERROR(steps.Finish(step + 1, disturbed));
            ASSIGN_OR_RETURN(differences[i],
                             CompareOutputs(graph, expected, disturbed));
          }
          return absl::OkStatus();
        }));
    return differences;
  };

  const Effort effort = EffortFor(steps.network().options);
  const double run =
      std::accumulate(work.multiplications.begin(), work.multiplications.end(),
                      kStepOverhead * steps.size());
  const double affordable =
      effort.noise_multiplications / (run * (1 + (disturbances.size() / 2.0)));
  Differences total(disturbances.size(),
                    std::vector<Difference>(graph.outputs.size()));
  RETURN_IF_ERROR(runner.MapReduce(
      samples.First(static_cast<size_t>(
          std::clamp<double>(affordable, kMinSamples, effort.noise_samples))),
      measure, [&](const Differences& differences) {
        for (size_t i = 0; i < total.size(); ++i) {
          for (size_t output = 0; output < total[i].size(); ++output) {
            total[i][output] += differences[i][output];
          }
        }
      }));
  std::vector<double> noise(total.size());
  for (size_t i = 0; i < total.size(); ++i) {
    for (const Difference& output : total[i]) {
      noise[i] += std::pow(10, -output.SqnrDb() / 10);
    }
  }
  return noise;
}

}  // namespace quantd
