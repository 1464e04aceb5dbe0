#include "engine/refine/screen.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/node_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "engine/evaluate/difference.h"
#include "engine/quantize/realize.h"

namespace quantd {
namespace {

constexpr size_t kTrialSamples = 8;
constexpr double kWeightsOnlySqnrDb = 25;
// A shorter row has no meaningful mean.
constexpr int64_t kMinRowWidth = 16;

// The less that float arithmetic would cost, the more int8 has to deliver.
double NeededSqnrDb(const Layer& layer, bool reads_float_concat) {
  // A Concat left in float joins unlike things, which its reader's grid would
  // make share a scale after all.
  if (reads_float_concat) return 30;
  // A float convolution needs conversions on both sides.
  if (layer.GivesIntegers()) return 15;
  // A product of two activations does not even save space.
  return layer.weights.empty() ? 30 : 20;
}

// The layer as a model of its own.
Model Extract(const Model& model, const Layer& layer) {
  Model alone{.opsets = model.opsets};
  for (const std::string& input : layer.Inputs()) {
    if (alone.types.try_emplace(input, DType::kFloat32).second) {
      alone.graph.inputs.push_back({input});
    }
  }
  for (const Node* node : layer.Nodes()) {
    alone.graph.nodes.push_back(*node);
    for (const std::string& input : node->inputs) {
      if (const auto constant = model.constants.find(input);
          constant != model.constants.end()) {
        alone.constants.insert(*constant);
      }
    }
  }
  alone.graph.outputs = {{layer.output()}};
  return alone;
}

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

struct Trial {
  Trial(const Layer& layer, Model realized)
      : name(layer.node->name), model(std::move(realized)), executor(model) {}

  std::string name;
  Model model;
  Executor executor;
};

}  // namespace

Screen::Screen(const Executor& float_executor, const GraphIndex& index,
               std::span<const Layer> layers, const SampleSet& samples,
               const SampleRunner& runner)
    : float_executor_(float_executor),
      index_(index),
      layers_(layers),
      samples_(samples.First(kTrialSamples)),
      runner_(runner) {}

absl::StatusOr<OwnErrors> Screen::Try(v1::Precision precision,
                                      const v1::Plan& plan) const {
  const PlanIndex plan_index(plan);
  absl::node_hash_map<std::string, Trial> trials;  // By output.
  absl::flat_hash_set<std::string> operands;
  for (size_t i = 0; i < layers_.size(); ++i) {
    const Layer& layer = layers_[i];
    if (layer.role != Role::kProduct || !layer.obstacle.empty() ||
        plan.layers(i).precision() != precision) {
      continue;
    }
    trials.try_emplace(layer.output(), layer,
                       Realize(Extract(index_.model(), layer), plan_index));
    for (const std::string& input : layer.Inputs()) operands.insert(input);
  }

  if (trials.empty()) return OwnErrors();

  using Differences = std::map<std::string, Difference>;
  const auto try_layers =
      [&](const Sample& sample) -> absl::StatusOr<Differences> {
    absl::flat_hash_map<std::string, Value> latest;
    Differences differences;
    const auto observer = [&](const std::string& name,
                              const Value& value) -> absl::Status {
      if (const auto found = trials.find(name); found != trials.end()) {
        const Trial& trial = found->second;
        std::vector<Value> inputs;
        inputs.reserve(trial.model.graph.inputs.size());
        for (const Port& input : trial.model.graph.inputs) {
          inputs.push_back(latest.at(input.name));
        }
        ASSIGN_OR_RETURN(const std::vector<Value> outputs,
                         trial.executor.Run(inputs));
        const bool has_rows = !value.channels_last && value.tensor.rank() > 0 &&
                              value.tensor.shape().back() >= kMinRowWidth;
        differences[trial.name] +=
            has_rows ? CompareRows(value.tensor, outputs[0].Plain())
                     : Compare(value, outputs[0]);
      }
      if (operands.contains(name)) latest[name] = value;
      return absl::OkStatus();
    };
    RETURN_IF_ERROR(float_executor_.Run(sample.inputs, observer).status());
    return differences;
  };
  Differences total;
  RETURN_IF_ERROR(runner_.MapReduce(
      samples_, try_layers, [&](const Differences& differences) {
        for (const auto& [name, difference] : differences) {
          total[name] += difference;
        }
      }));
  OwnErrors errors;
  for (const auto& [name, difference] : total) {
    errors[name] = difference.SqnrDb();
  }
  return errors;
}

bool Screen::VetoRuined(const OwnErrors& errors, const v1::Plan& plan,
                        Vetoes& vetoes) const {
  absl::flat_hash_set<std::string> joined_in_float;
  bool vetoed = false;
  for (size_t i = 0; i < layers_.size(); ++i) {
    const Layer& layer = layers_[i];
    const bool integer = plan.layers(i).precision() == v1::PRECISION_INTEGER;
    const bool reads_joined =
        std::ranges::any_of(layer.node->inputs, [&](const std::string& input) {
          return joined_in_float.contains(input);
        });
    if (!integer && (layer.node->Is("Concat") ||
                     (reads_joined && layer.role == Role::kMovement))) {
      joined_in_float.insert(layer.output());
    }
    const auto error = errors.find(layer.node->name);
    const double needed =
        integer ? NeededSqnrDb(layer, reads_joined) : kWeightsOnlySqnrDb;
    if (error == errors.end() || error->second >= needed) continue;
    vetoes[layer.node->name] = {
        absl::StrCat(integer ? "in int8" : "even with only its weights in int8",
                     " its own output would be under ", needed, " dB"),
        /*spares_weights=*/!integer};
    vetoed = true;
  }
  return vetoed;
}

}  // namespace quantd
