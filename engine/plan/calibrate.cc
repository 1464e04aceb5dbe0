#include "engine/plan/calibrate.h"

#include <algorithm>
#include <string_view>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/synchronization/mutex.h"
#include "engine/plan/outline.h"

namespace quantd {
namespace {

// Joining ranges further apart than this costs the smaller over 4 of its bits.
constexpr float kMaxJoinedRangeRatio = 16;

struct Collector {
  bool by_channel = false;
  absl::Mutex mutex;
  Statistics statistics ABSL_GUARDED_BY(mutex);
};

// The most that any layer's method needs. A tensor may pass to another reader's
// method when layers are vetoed.
Counting CountingFor(std::span<const Layer> layers) {
  Counting counting = Counting::kNothing;
  for (const Layer& layer : layers) {
    const v1::CalibrateMode mode = layer.scheme.calibrate_mode;
    if (mode == v1::CALIBRATE_MODE_KL_DIVERGENCE ||
        mode == v1::CALIBRATE_MODE_PERCENTILE) {
      return Counting::kEverything;
    }
    if (mode == v1::CALIBRATE_MODE_MSE) counting = Counting::kThinned;
  }
  return counting;
}

std::string_view Doubt(const LayerChoice& choice,
                       const StatisticsByTensor& statistics) {
  std::vector<std::string> tensors = choice.inputs;
  tensors.insert(tensors.end(), choice.outputs.begin(), choice.outputs.end());
  for (const std::string& tensor : tensors) {
    const Statistics& seen = statistics.at(tensor);
    if (seen.has_non_finite()) return "it met NaN or infinity in calibration";
    if (seen.empty()) return "it met only empty tensors in calibration";
    if (seen.magnitude() == 0) return "it met only zeros in calibration";
  }
  return "";
}

bool JoinsUnlikeRanges(const Layer& layer,
                       const StatisticsByTensor& statistics) {
  return layer.node->Is("Concat") && layer.scheme.fallback &&
         std::ranges::any_of(layer.Inputs(), [&](const std::string& input) {
           return statistics.at(input).magnitude() * kMaxJoinedRangeRatio <
                  statistics.at(layer.output()).magnitude();
         });
}

}  // namespace

absl::StatusOr<StatisticsByTensor> GatherStatistics(
    const Executor& executor, std::span<const Layer> layers, const Plan& plan,
    const SampleSet& samples, const SampleRunner& runner) {
  if (std::ranges::all_of(ActivationSchemes(layers, plan),
                          [](const auto& entry) {
                            return entry.second->calibrate_mode ==
                                   v1::CALIBRATE_MODE_GLOBAL_SCALE;
                          })) {
    return StatisticsByTensor();
  }
  absl::node_hash_map<std::string, Collector> collectors;
  for (const auto& [name, grid] : plan.activations) collectors[name];
  for (const Layer& layer : layers) {
    const auto output = collectors.find(layer.output());
    if (output != collectors.end() && layer.node->Is("Conv") &&
        (!layer.activation || layer.activation->Is("Relu"))) {
      output->second.by_channel = true;
    }
  }
  const Counting counting = CountingFor(layers);
  const Observer observer = [&](const std::string& name, const Value& value) {
    const auto found = collectors.find(name);
    if (found == collectors.end() || value.tensor.type() != DType::kFloat32) {
      return absl::OkStatus();
    }
    Collector& collector = found->second;
    const Tensor tensor =
        collector.by_channel ? value.ChannelsLast() : value.tensor;
    const absl::MutexLock lock(collector.mutex);
    collector.statistics.Add(tensor.values<float>(), counting,
                             collector.by_channel ? tensor.shape().back() : 0);
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(runner.ForEach(samples, [&](const Sample& sample) {
    return executor.Run(sample.inputs, observer).status();
  }));

  StatisticsByTensor statistics;
  for (auto& [name, collector] : collectors) {
    const absl::MutexLock lock(collector.mutex);
    statistics[name] = std::move(collector.statistics);
  }
  return statistics;
}

void VetoUncalibrated(const Executor& executor, std::span<const Layer> layers,
                      const Plan& plan, const StatisticsByTensor& statistics,
                      Vetoes& vetoes) {
  if (statistics.empty()) return;
  for (const Layer& layer : layers) {
    if (!plan[layer].IsInteger()) continue;
    const std::string_view doubt = executor.KernelName(layer.id()).empty()
                                       ? "calibration never reached it"
                                       : Doubt(plan[layer], statistics);
    if (!doubt.empty()) {
      vetoes[layer.id()] = {std::string(doubt)};
    } else if (JoinsUnlikeRanges(layer, statistics)) {
      vetoes[layer.id()] = {
          "its inputs differ too much in range to share a scale",
          plan.target().AboveInteger()};
    }
  }
}

}  // namespace quantd
