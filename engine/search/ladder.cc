#include "engine/search/ladder.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <map>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "engine/measure/cost_model.h"
#include "engine/plan/outline.h"

namespace quantd {
namespace {

// The loudest sources are the only ones worth trying at each move.
constexpr size_t kCandidates = 12;
// About what refinement leaves of the noise of weights rounded to the nearest.
constexpr double kRefinedNoise = 0.3;
// What a byte of weights is worth, in multiplications.
constexpr double kCostOfByte = 10;
// Weights with multipliers are about as exact as plain ones up to this.
constexpr double kLimitWithMultipliers = 13;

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

Veto& VetoOf(const Layer& layer, Vetoes& vetoes) {
  return vetoes.try_emplace(layer.id(), "", Rung::kInteger).first->second;
}

void Lift(const Layer& layer, Rung rung, std::string_view reason,
          Vetoes& vetoes) {
  if (!layer.scheme.fallback) return;
  Veto& veto = VetoOf(layer, vetoes);
  if (veto.rung >= rung) return;
  veto.rung = rung;
  veto.reason = reason;
}

}  // namespace

size_t CountProducts(const Network& network, const Plan& plan) {
  const size_t integers = Count(network, plan, /*with_stored=*/false);
  return integers > 0 ? integers : Count(network, plan, /*with_stored=*/true);
}

absl::StatusOr<Ladder> Ladder::For(const Candidate& candidate,
                                   Evaluator& evaluator) {
  const Network& network = evaluator.network();
  const Plan& plan = candidate.plan;
  ASSIGN_OR_RETURN(const Sensitivity* sensitivity,
                   evaluator.SensitivityOf(plan, *candidate.statistics));
  ASSIGN_OR_RETURN(const Steps* steps, evaluator.InSteps());
  Ladder ladder(*steps);
  ladder.counts_stored_weights_ = Count(network, plan, false) == 0;
  for (const auto& [tensor, site] : sensitivity->sites) {
    const auto rounded =
        std::ranges::find_if(site.family, [&](const std::string& member) {
          return plan.activations.contains(member);
        });
    if (rounded == site.family.end()) continue;
    ladder.sources_.push_back(
        {site.family, LayersAround(network, plan, site.family),
         site.profile.Noise(plan.activations.at(*rounded)),
         site.dynamic_noise});
  }
  for (const Layer& layer : network.layers) {
    const auto found = sensitivity->weights.find(layer.id());
    if (found == sensitivity->weights.end()) continue;
    const bool is_refined =
        network.options.adaptive_rounding() && layer.role == Role::kProduct &&
        network.index.GraphOf(*layer.node) == &network.model().graph;
    ladder.sources_.push_back(
        {.layers = {&layer},
         .noise = found->second.noise * (is_refined ? kRefinedNoise : 1),
         .weight_limit = found->second.limit});
  }
  return ladder;
}

Ladder::Prediction Ladder::Predict(const Vetoes& vetoes) const {
  const Plan plan = Outline(*network_, vetoes);
  Prediction prediction{
      .time = PredictedTime(*network_, *work_, plan),
      .products = Count(*network_, plan, counts_stored_weights_)};
  prediction.cost = prediction.time;
  for (const Layer& layer : network_->layers) {
    if (layer.weights.empty()) continue;
    const int bits =
        plan[layer].IsQuantized() ? plan[layer].weights[0].Bits() : 32;
    prediction.cost +=
        kCostOfByte * (bits == 7 ? 8 : bits) / 8 *
        network_->index.Constant(layer.node->inputs[layer.weights[0].position])
            ->size();
  }
  for (const Source& source : sources_) {
    double noise = 0;
    if (std::ranges::any_of(source.tensors, [&](const std::string& tensor) {
          return plan.activations.contains(tensor);
        })) {
      noise = source.noise;
    } else if (!source.tensors.empty()) {
      const bool is_dynamic = std::ranges::any_of(
          source.layers,
          [&](const Layer* layer) { return plan[*layer].dynamic_range; });
      noise = is_dynamic ? source.dynamic_noise : 0;
    } else if (const LayerChoice& choice = plan[*source.layers[0]];
               choice.IsQuantized()) {
      noise = source.noise;
      for (const Grid& grid :
           std::span(choice.weights).first(choice.weights.empty() ? 0 : 1)) {
        noise *= std::pow(
            source.weight_limit /
                (grid.has_multipliers ? kLimitWithMultipliers : grid.Limit()),
            2);
      }
    }
    prediction.noise += prediction.noises.emplace_back(noise);
  }
  return prediction;
}

std::vector<Vetoes> Ladder::Moves(const Source& source, const Aim& aim,
                                  const Vetoes& vetoes) const {
  std::vector<Vetoes> moves;
  const auto lift_all = [&](Rung rung) {
    moves.push_back(vetoes);
    for (const Layer* layer : source.layers) {
      Lift(*layer, rung, aim.reason, moves.back());
    }
  };
  const Target& target = network_->target();
  if (!source.tensors.empty()) {
    // A dynamic range makes a sample's answer depend on the rest of its batch,
    // so it has to be needed, and to gain much.
    if (aim.is_required && target.Has(Rung::kDynamicRange) &&
        source.dynamic_noise > 0 && source.dynamic_noise < source.noise / 4 &&
        network_->options.adaptive_rounding() &&
        std::ranges::all_of(
            source.layers,
            [](const Layer* layer) {
              return layer->IsDense() && layer->scheme.input_bits == 8 &&
                     !layer->scheme.IsWide();
            })) {
      lift_all(Rung::kDynamicRange);
    }
    lift_all(Rung::kWeightsOnly);
    return moves;
  }
  // Without saturation to fear, stored weights have another bit.
  lift_all(Rung::kWeightsOnly);
  const Layer& layer = *source.layers[0];
  if (network_->options.has_max_size() || !layer.scheme.fallback) return moves;
  if (layer.scheme.weight_bits < 7 && layer.scheme.weight_bits &&
      !layer.shares_weights) {
    VetoOf(layer, moves.emplace_back(vetoes)).width = Width::kEightBits;
  }
  lift_all(Rung::kFloat);
  return moves;
}

bool Ladder::Raise(const Aim& aim, Vetoes& vetoes) const {
  Prediction now = Predict(vetoes);
  const double target = now.noise * std::pow(10, -aim.gain_db / 10);
  // Even a layer that costs nothing is one more in float.
  const double layer_cost =
      1 + (now.time / std::max<size_t>(1, now.products) / 4);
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
      if (now.noises[source] <= aim.min_share / 4 * now.noise ||
          (best && tried >= kCandidates)) {
        break;
      }
      ++tried;
      for (Vetoes& moved : Moves(sources_[source], aim, vetoes)) {
        Prediction after = Predict(moved);
        if (after.products < aim.min_products ||
            after.time > std::max(aim.most_time, now.time) ||
            now.noise - after.noise <= aim.min_share * now.noise) {
          continue;
        }
        // Noise beyond the target is not worth paying for.
        const double value =
            (now.noise - std::max(after.noise, target)) /
            (std::max(0.0, after.cost - now.cost) +
             (layer_cost * std::max<size_t>(1, now.products - after.products)));
        if (value <= best_value) continue;
        best_value = value;
        best.emplace(std::move(moved), std::move(after));
      }
    }
    if (!best) break;
    std::tie(vetoes, now) = *std::move(best);
    raised = true;
  }
  return raised;
}

std::map<std::string, double> Ladder::Shares(const Vetoes& vetoes) const {
  const Prediction now = Predict(vetoes);
  std::map<std::string, double> shares;
  for (size_t i = 0; i < sources_.size() && now.noise > 0; ++i) {
    for (const Layer* layer : sources_[i].layers) {
      if (now.noises[i] > 0) {
        shares[layer->id()] +=
            now.noises[i] / now.noise / sources_[i].layers.size();
      }
    }
  }
  return shares;
}

}  // namespace quantd
