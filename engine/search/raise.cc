#include "engine/search/raise.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <numeric>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "engine/lower/realize.h"
#include "engine/measure/noise_probe.h"
#include "engine/plan/outline.h"

namespace quantd {
namespace {

// The loudest sources are the only ones worth trying at each move.
constexpr size_t kCandidates = 12;
// About what refinement leaves of the noise of weights rounded to the nearest.
constexpr double kRefinedNoise = 0.3;

// By node, its step; for one in a subgraph, that of the node which holds it.
absl::flat_hash_map<std::string, size_t> StepsOfNodes(const Steps& steps) {
  absl::flat_hash_map<std::string, size_t> step_of;
  for (size_t i = 0; i < steps.size(); ++i) {
    ForEachNode(steps[i].floats.model().graph,
                [&](const Node& node) { step_of[node.name] = i; });
  }
  return step_of;
}

// The maker of a family's first tensor, and the readers that end the family.
std::vector<const Layer*> LayersAround(const Network& network, const Plan& plan,
                                       const std::vector<std::string>& family) {
  std::vector<const Layer*> layers;
  for (const Layer& layer : network.layers) {
    const LayerChoice& choice = plan[layer];
    const bool reads = std::ranges::find_first_of(choice.inputs, family) !=
                       choice.inputs.end();
    if (std::ranges::count(choice.outputs, family[0]) > 0 ||
        (reads && layer.role != Role::kMovement)) {
      layers.push_back(&layer);
    }
  }
  return layers;
}

size_t Count(const Network& network, const Plan& plan, bool with_stored) {
  return std::ranges::count_if(network.layers, [&](const Layer& layer) {
    return layer.role == Role::kProduct &&
           (with_stored ? plan[layer].IsQuantized() : plan[layer].IsInteger());
  });
}

}  // namespace

size_t CountProducts(const Network& network, const Plan& plan) {
  const size_t integers = Count(network, plan, /*with_stored=*/false);
  return integers > 0 ? integers : Count(network, plan, /*with_stored=*/true);
}

absl::StatusOr<Raiser> Raiser::Measure(Evaluator& evaluator, const Plan& plan,
                                       const SampleSet& samples) {
  const Network& network = evaluator.network();
  ASSIGN_OR_RETURN(const Steps* steps, evaluator.InSteps());
  Raiser raiser(*steps);
  raiser.counts_stored_weights_ = Count(network, plan, false) == 0;
  std::vector<Disturbance> disturbances;
  for (const auto& [tensor, family] : GridFamilies(network, plan)) {
    raiser.sources_.push_back({family, LayersAround(network, plan, family)});
    disturbances.push_back(RoundingOf(*steps, plan, tensor));
  }

  Plan alone = plan;
  alone.LeaveInFloat();
  const auto step_of = StepsOfNodes(*steps);
  std::deque<Piece> pieces;
  for (const Layer& layer : network.layers) {
    LayerChoice choice = plan[layer];
    const size_t place = step_of.at(layer.id());
    const Step& step = (*steps)[place];
    // In a subgraph, a layer's activations count with it.
    const bool is_inner = !step.layer;
    if (!choice.IsQuantized() ||
        (choice.weights.empty() &&
         !(is_inner && layer.role == Role::kProduct))) {
      continue;
    }
    if (!is_inner) {
      choice.precision = v1::PRECISION_WEIGHTS_ONLY;
      Grid& grid = choice.weights[0];
      grid.scales = grid.Unlevelled(choice.output_channel_factors).scales;
    }
    std::swap(alone[layer], choice);
    ASSIGN_OR_RETURN(Model model,
                     Realize(step.floats.model(), alone, /*simulated=*/true));
    std::swap(alone[layer], choice);
    const Piece& piece = pieces.emplace_back(std::move(model));
    disturbances.push_back(
        {place, [&piece](Frontier& values) { return piece.Run(values); }});
    raiser.sources_.push_back(
        {{}, {&layer}, choice.weights.empty() ? 0 : choice.weights[0].Limit()});
  }

  ASSIGN_OR_RETURN(const std::vector<double> noise,
                   evaluator.MeasureNoise(disturbances, samples));
  for (size_t i = 0; i < noise.size(); ++i) {
    Source& source = raiser.sources_[i];
    const bool is_refined = source.tensors.empty() &&
                            network.options.adaptive_rounding() &&
                            (*steps)[disturbances[i].step].layer &&
                            source.layers[0]->role == Role::kProduct;
    source.noise = noise[i] * (is_refined ? kRefinedNoise : 1);
  }
  return raiser;
}

double Raiser::Cost(const Plan& plan) const {
  const auto elements = [&](const std::string& value) {
    const auto found = work_->elements.find(value);
    return found == work_->elements.end() ? 0 : found->second;
  };
  absl::flat_hash_set<std::string> made;
  absl::flat_hash_set<std::string> converted;
  double cost = 0;
  for (size_t i = 0; i < network_->layers.size(); ++i) {
    const Layer& layer = network_->layers[i];
    const LayerChoice& choice = plan[layer];
    for (const std::string& input : layer.node->inputs) {
      const bool wants_integers = std::ranges::count(choice.inputs, input) > 0;
      if (wants_integers != made.contains(input) &&
          converted.insert(input).second) {
        cost += plan.target().conversion_cost * elements(input);
      }
    }
    made.insert(choice.outputs.begin(), choice.outputs.end());
    if (!choice.IsInteger()) cost += work_->multiplications[i];
    if (!choice.IsQuantized() && !layer.weights.empty()) {
      cost += plan.target().float_weight_cost *
              network_->index
                  .Constant(layer.node->inputs[layer.weights[0].position])
                  ->size();
    }
  }
  return cost;
}

Raiser::Prediction Raiser::Predict(const Vetoes& vetoes) const {
  const Plan plan = Outline(*network_, vetoes);
  Prediction prediction{
      .cost = Cost(plan),
      .products = Count(*network_, plan, counts_stored_weights_)};
  for (const Source& source : sources_) {
    double share = 0;
    if (!source.tensors.empty()) {
      share = std::ranges::any_of(source.tensors,
                                  [&](const std::string& tensor) {
                                    return plan.activations.contains(tensor);
                                  })
                  ? 1
                  : 0;
    } else if (const LayerChoice& choice = plan[*source.layers[0]];
               choice.IsQuantized()) {
      share =
          choice.weights.empty()
              ? 1
              : std::pow(1.0 * source.weight_limit / choice.weights[0].Limit(),
                         2);
    }
    prediction.noise += prediction.noises.emplace_back(share * source.noise);
  }
  return prediction;
}

Vetoes Raiser::Without(const Source& source, std::string_view reason,
                       Vetoes vetoes) const {
  for (const Layer* layer : source.layers) {
    if (!layer->scheme.fallback) continue;
    const auto [veto, is_new] =
        vetoes.try_emplace(layer->id(), std::string(reason));
    // The first step keeps the weights as integers, and the second does not.
    const bool has_stepped =
        !is_new || !layer->obstacle.empty() || layer->scheme.weight_bits;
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
      1 + (work_->AllMultiplications() / std::max<size_t>(1, now.products) / 4);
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
