#include "engine/measure/layer_trials.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "absl/status/status_macros.h"
#include "engine/graph/extract.h"
#include "engine/lower/realize.h"
#include "engine/passes/passes.h"
#include "engine/runtime/executor.h"

namespace quantd {
namespace {

// A shorter row has no meaningful mean.
constexpr int64_t kMinRowWidth = 16;

// For a matrix product, whose rows are tokens or samples. Each row counts the
// same, or one huge token would hide the ruin of all the others. A row's mean
// does not count, since the softmax or normalization that follows removes it.
Difference CompareRows(const Tensor& expected, const Tensor& actual) {
  const size_t width = expected.shape().back();
  std::vector<std::pair<double, double>> powers;  // Signal and noise.
  for (size_t start = 0; start < expected.values<float>().size();
       start += width) {
    const auto wanted = expected.values<float>().subspan(start, width);
    const auto got = actual.values<float>().subspan(start, width);
    const double mean =
        std::accumulate(wanted.begin(), wanted.end(), 0.0) / width;
    auto& [signal, noise] = powers.emplace_back();
    for (size_t i = 0; i < width; ++i) {
      signal += (wanted[i] - mean) * (wanted[i] - mean);
      noise += static_cast<double>(got[i] - wanted[i]) * (got[i] - wanted[i]);
    }
  }
  if (powers.empty()) return {};
  // A nearly empty row, as for padding, must not weigh more than a typical one.
  const auto middle = powers.begin() + (std::ssize(powers) / 2);
  std::ranges::nth_element(powers, middle);
  Difference sums;
  for (const auto& [signal, noise] : powers) {
    if (signal == 0) continue;
    const double weight = 1 / std::max(signal, middle->first);
    sums.signal += signal * weight;
    sums.noise += noise * weight;
  }
  return sums;
}

}  // namespace

struct LayerTrials::Trial {
  Trial(const Layer& layer, Model realized)
      : layer(layer), model(std::move(realized)), executor(model) {}

  const Layer& layer;
  Model model;
  Executor executor;
};

LayerTrials::LayerTrials() = default;
LayerTrials::~LayerTrials() = default;

absl::Status LayerTrials::Add(const Network& network, const Layer& layer,
                              const Plan& plan) {
  ASSIGN_OR_RETURN(Model realized,
                   Realize(Extract(network.index, layer.Nodes()), plan));
  RemoveDeadCode(realized);
  const bool runs_once =
      network.index.GraphOf(*layer.node) == &network.model().graph;
  for (const Port& input : realized.graph.inputs) {
    readings_[input.name] += runs_once ? 1 : INFINITY;
  }
  trials_[layer.output()] = std::make_unique<Trial>(layer, std::move(realized));
  return absl::OkStatus();
}

Observer LayerTrials::Observe(Differences& differences) const {
  return
      [this, &differences, left = readings_,
       latest = absl::flat_hash_map<std::string, Value>()](
          const std::string& name, const Value& value) mutable -> absl::Status {
        if (const auto found = trials_.find(name); found != trials_.end()) {
          const Trial& trial = *found->second;
          std::vector<Value> inputs;
          inputs.reserve(trial.model.graph.inputs.size());
          for (const Port& input : trial.model.graph.inputs) {
            inputs.push_back(latest.at(input.name));
            if (--left.at(input.name) == 0) latest.erase(input.name);
          }
          ASSIGN_OR_RETURN(const std::vector<Value> outputs,
                           trial.executor.Run(inputs));
          const bool has_rows = IsMatrixProduct(*trial.layer.node) &&
                                value.tensor.rank() > 0 &&
                                value.tensor.shape().back() >= kMinRowWidth;
          differences[&trial.layer] +=
              has_rows ? CompareRows(value.tensor, outputs[0].Plain())
                       : Compare(value, outputs[0]);
        }
        if (readings_.contains(name)) latest[name] = value;
        return absl::OkStatus();
      };
}

}  // namespace quantd
