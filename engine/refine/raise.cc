#include "engine/refine/raise.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <numeric>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "engine/quantize/grids.h"
#include "engine/quantize/realize.h"
#include "engine/refine/noise_probe.h"

namespace quantd {
namespace {

// Costs are in multiplications: of converting an element between integers and
// floats, and of keeping a weight in float.
constexpr double kConversionCost = 30;
constexpr double kFloatWeightCost = 30;
// The loudest sources are the only ones worth trying at each move.
constexpr size_t kCandidates = 12;
// About what refinement leaves of the noise of weights rounded to the nearest.
constexpr double kRefinedNoise = 0.3;

int LimitOf(const v1::TensorPlan& grid) {
  return grid.max() - grid.zero_point();
}

// By layer, its step; for one in a subgraph, that of the node which holds it.
std::vector<size_t> StepsOfLayers(const Steps& steps) {
  absl::flat_hash_map<std::string, size_t> step_of;
  for (size_t i = 0; i < steps.size(); ++i) {
    ForEachNode(steps[i].floats.model().graph,
                [&](const Node& node) { step_of[node.name] = i; });
  }
  std::vector<size_t> found;
  found.reserve(steps.network().layers.size());
  for (const Layer& layer : steps.network().layers) {
    found.push_back(step_of.at(layer.node->name));
  }
  return found;
}

// The maker of a family's first tensor, and the readers that end the family.
std::vector<size_t> LayersAround(const Network& network, const v1::Plan& plan,
                                 const std::vector<std::string>& family) {
  std::vector<size_t> layers;
  for (size_t i = 0; i < network.layers.size(); ++i) {
    const v1::LayerPlan& decided = plan.layers(i);
    const bool reads = std::ranges::find_first_of(decided.inputs(), family) !=
                       decided.inputs().end();
    if (std::ranges::count(decided.outputs(), family[0]) > 0 ||
        (reads && network.layers[i].role != Role::kMovement)) {
      layers.push_back(i);
    }
  }
  return layers;
}

size_t Count(const Network& network, const v1::Plan& plan,
             bool (*is)(const v1::LayerPlan&)) {
  size_t count = 0;
  for (size_t i = 0; i < network.layers.size(); ++i) {
    count +=
        network.layers[i].role == Role::kProduct && is(plan.layers(i)) ? 1 : 0;
  }
  return count;
}

}  // namespace

size_t CountProducts(const Network& network, const v1::Plan& plan) {
  const size_t integers = Count(network, plan, IsInteger);
  return integers > 0 ? integers : Count(network, plan, IsQuantized);
}

absl::StatusOr<Raiser> Raiser::Measure(const Steps& steps, const Workload& work,
                                       const v1::Plan& plan,
                                       const SampleSet& samples,
                                       const SampleRunner& runner) {
  const Network& network = steps.network();
  Raiser raiser(steps, work);
  raiser.counts_stored_weights_ = Count(network, plan, IsInteger) == 0;
  std::vector<Disturbance> disturbances;
  for (const auto& [tensor, family] : GridFamilies(network, plan)) {
    raiser.sources_.push_back({family, LayersAround(network, plan, family)});
    disturbances.push_back(RoundingOf(steps, plan, tensor));
  }

  v1::Plan floats = plan;
  std::ranges::for_each(*floats.mutable_layers(), LeaveInFloat);
  PlanIndex alone(floats);
  alone.format = v1::FORMAT_SIMULATED;
  const std::vector<size_t> step_of = StepsOfLayers(steps);
  std::deque<Piece> pieces;
  for (size_t i = 0; i < network.layers.size(); ++i) {
    v1::LayerPlan layer = plan.layers(i);
    const Step& step = steps[step_of[i]];
    // In a subgraph, a layer's activations count with it.
    const bool is_inner = !step.layer;
    if (!IsQuantized(layer) ||
        (layer.weights().empty() &&
         !(is_inner && network.layers[i].role == Role::kProduct))) {
      continue;
    }
    if (!is_inner) {
      layer.set_precision(v1::PRECISION_WEIGHTS_ONLY);
      *layer.mutable_weights(0) =
          Unlevelled(layer.weights(0), layer.output_channel_factors());
    }
    const v1::LayerPlan* const in_float =
        std::exchange(alone.layers[layer.name()], &layer);
    ASSIGN_OR_RETURN(Model model, Realize(step.floats.model(), alone));
    alone.layers[layer.name()] = in_float;
    const Piece& piece = pieces.emplace_back(std::move(model));
    disturbances.push_back({step_of[i], [&piece](Frontier& frontier) {
                              return piece.Run(frontier);
                            }});
    raiser.sources_.push_back(
        {{}, {i}, layer.weights().empty() ? 0 : LimitOf(layer.weights(0))});
  }

  ASSIGN_OR_RETURN(const std::vector<double> noise,
                   MeasureNoise(steps, work, disturbances, samples, runner));
  for (size_t i = 0; i < noise.size(); ++i) {
    Source& source = raiser.sources_[i];
    const bool is_refined =
        source.tensors.empty() && network.options.adaptive_rounding() &&
        steps[disturbances[i].step].layer &&
        network.layers[source.layers[0]].role == Role::kProduct;
    source.noise = noise[i] * (is_refined ? kRefinedNoise : 1);
  }
  return raiser;
}

double Raiser::Cost(const v1::Plan& plan) const {
  const auto elements = [&](const std::string& value) {
    const auto found = work_->elements.find(value);
    return found == work_->elements.end() ? 0 : found->second;
  };
  absl::flat_hash_set<std::string> made;
  absl::flat_hash_set<std::string> converted;
  double cost = 0;
  for (size_t i = 0; i < network_->layers.size(); ++i) {
    const Layer& layer = network_->layers[i];
    const v1::LayerPlan& decided = plan.layers(i);
    for (const std::string& input : layer.node->inputs) {
      const bool wants_integers =
          std::ranges::count(decided.inputs(), input) > 0;
      if (wants_integers != made.contains(input) &&
          converted.insert(input).second) {
        cost += kConversionCost * elements(input);
      }
    }
    made.insert(decided.outputs().begin(), decided.outputs().end());
    if (!IsInteger(decided)) cost += work_->multiplications[i];
    if (!IsQuantized(decided) && !layer.weights.empty()) {
      cost += kFloatWeightCost *
              network_->index
                  .Constant(layer.node->inputs[layer.weights[0].position])
                  ->size();
    }
  }
  return cost;
}

Raiser::Prediction Raiser::Predict(const Vetoes& vetoes) const {
  const v1::Plan plan = network_->Outline(vetoes);
  const PlanIndex index(plan);
  Prediction prediction{.cost = Cost(plan),
                        .products = counts_stored_weights_
                                        ? Count(*network_, plan, IsQuantized)
                                        : Count(*network_, plan, IsInteger)};
  for (const Source& source : sources_) {
    double share = 0;
    if (!source.tensors.empty()) {
      share = std::ranges::any_of(source.tensors,
                                  [&](const std::string& tensor) {
                                    return index.activations.contains(tensor);
                                  })
                  ? 1
                  : 0;
    } else if (const v1::LayerPlan& layer = plan.layers(source.layers[0]);
               IsQuantized(layer)) {
      share =
          layer.weights().empty()
              ? 1
              : std::pow(1.0 * source.weight_limit / LimitOf(layer.weights(0)),
                         2);
    }
    prediction.noise += prediction.noises.emplace_back(share * source.noise);
  }
  return prediction;
}

Vetoes Raiser::Without(const Source& source, std::string_view reason,
                       Vetoes vetoes) const {
  for (const size_t i : source.layers) {
    const Layer& layer = network_->layers[i];
    if (!layer.scheme.fallback) continue;
    const auto [veto, is_new] =
        vetoes.try_emplace(layer.node->name, std::string(reason));
    // The first step keeps the weights as integers, and the second does not.
    const bool has_stepped =
        !is_new || !layer.obstacle.empty() || layer.scheme.weight_bits;
    if (source.tensors.empty() && has_stepped && !veto->second.spares_weights) {
      veto->second = {std::string(reason), /*spares_weights=*/true};
    }
  }
  return vetoes;
}

bool Raiser::Raise(const Aim& aim, Vetoes& vetoes) const {
  Prediction now = Predict(vetoes);
  const double target = now.noise * std::pow(10, -aim.gain_db / 10);
  // Even a layer that costs nothing is one more in float.
  const double layer_cost =
      1 + (std::accumulate(work_->multiplications.begin(),
                           work_->multiplications.end(), 0.0) /
           std::max<size_t>(1, now.products) / 4);
  bool raised = false;
  while (now.noise > target) {
    std::vector<size_t> loudest(sources_.size());
    std::iota(loudest.begin(), loudest.end(), 0);
    std::ranges::stable_sort(loudest, std::greater(),
                             [&](size_t i) { return now.noises[i]; });
    std::optional<std::pair<Vetoes, Prediction>> best;
    double best_value = 0;
    size_t tried = 0;
    for (const size_t source : loudest) {
      if (now.noises[source] == 0 || (best && tried >= kCandidates)) break;
      ++tried;
      Vetoes moved = Without(sources_[source], aim.reason, vetoes);
      Prediction after = Predict(moved);
      // Noise beyond the target is not worth paying for.
      const double gain = now.noise - std::max(after.noise, target);
      if (after.products < aim.min_products ||
          now.noise - after.noise <= aim.min_share * now.noise) {
        continue;
      }
      const double value =
          gain /
          (std::max(0.0, after.cost - now.cost) +
           (layer_cost * std::max<size_t>(1, now.products - after.products)));
      if (value <= best_value) continue;
      best_value = value;
      best.emplace(std::move(moved), std::move(after));
    }
    if (!best) break;
    std::tie(vetoes, now) = *std::move(best);
    raised = true;
  }
  return raised;
}

}  // namespace quantd
