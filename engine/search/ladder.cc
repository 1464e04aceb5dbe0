#include "engine/search/ladder.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <map>
#include <numeric>
#include <optional>
#include <set>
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
// A move takes in one more source for each so many products. A prediction takes
// time linear in the layers, so their number must not grow too.
constexpr size_t kProductsForSource = 256;
constexpr double kLeastShareToWiden = 0.001;
// About what refinement leaves of the noise of weights rounded to the nearest.
constexpr double kRefinedNoise = 0.3;
// What a byte of weights is worth, in multiplications.
constexpr double kCostOfByte = 10;
// Weights with multipliers are about as exact as plain ones up to this.
constexpr double kLimitWithMultipliers = 13;

// For each family of tensors: the maker of its first, and the readers that end
// it.
class Neighbours {
 public:
  Neighbours(const Network& network, const Plan& plan) {
    for (const Layer& layer : network.layers) {
      for (const std::string& output : plan[layer].outputs) {
        makers_[output] = &layer;
      }
      if (layer.role == Role::kMovement) continue;
      for (const std::string& input : plan[layer].inputs) {
        readers_[input].push_back(&layer);
      }
    }
  }

  // In running order.
  std::vector<const Layer*> Of(const std::vector<std::string>& family) {
    std::set<const Layer*> layers = {makers_[family[0]]};
    layers.erase(nullptr);
    for (const std::string& tensor : family) {
      layers.insert(readers_[tensor].begin(), readers_[tensor].end());
    }
    return {layers.begin(), layers.end()};
  }

 private:
  absl::flat_hash_map<std::string, const Layer*> makers_;
  absl::flat_hash_map<std::string, std::vector<const Layer*>> readers_;
};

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
  Neighbours neighbours(network, plan);
  for (const auto& [tensor, site] : sensitivity->sites) {
    const auto rounded =
        std::ranges::find_if(site.family, [&](const std::string& member) {
          return plan.activations.contains(member);
        });
    if (rounded == site.family.end()) continue;
    ladder.sources_.push_back(
        {site.family, neighbours.Of(site.family),
         site.profile.Noise(plan.activations.at(*rounded)), site.dynamic_noise,
         0, plan.activations.at(*rounded).Bits()});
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
    const auto rounded =
        std::ranges::find_if(source.tensors, [&](const std::string& tensor) {
          return plan.activations.contains(tensor);
        });
    if (rounded != source.tensors.end()) {
      noise =
          std::ldexp(source.noise,
                     2 * (source.bits - plan.activations.at(*rounded).Bits()));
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
  if (aim.only_widens) {
    if (!source.tensors.empty()) lift_all(Rung::kWideActivations);
    return moves;
  }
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
  if (network_->options.has_max_size()) return moves;
  Vetoes widened = vetoes;
  for (const Layer* layer : source.layers) {
    if (layer->scheme.fallback && layer->scheme.weight_bits.value_or(8) < 7 &&
        !layer->shares_weights &&
        (layer->scheme.block_size == 0 || !target.TakesOnlyQdq())) {
      VetoOf(*layer, widened).width = Width::kEightBits;
    }
  }
  if (widened != vetoes) moves.push_back(std::move(widened));
  lift_all(Rung::kFloat);
  return moves;
}

Ladder::Source Ladder::TakeAlike(std::list<size_t>& loudest,
                                 const Prediction& now) const {
  const size_t most = 1 + (now.products / kProductsForSource);
  Source joined = sources_[loudest.front()];
  const double least = now.noises[loudest.front()] / 2;
  auto place = loudest.erase(loudest.begin());
  for (size_t count = 1;
       count < most && place != loudest.end() && now.noises[*place] >= least;) {
    const Source& next = sources_[*place];
    if (next.tensors.empty() != joined.tensors.empty()) {
      ++place;
      continue;
    }
    place = loudest.erase(place);
    ++count;
    joined.layers.insert(joined.layers.end(), next.layers.begin(),
                         next.layers.end());
    joined.noise += next.noise;
    joined.dynamic_noise += next.dynamic_noise;
  }
  return joined;
}

bool Ladder::Raise(const Aim& aim, Vetoes& vetoes) const {
  if (!network_->target().Has(Rung::kWideActivations)) {
    return Climb(aim, vetoes);
  }
  // Not every NPU has floats, so they are the last resort.
  Aim wider = aim;
  wider.only_widens = true;
  wider.min_share = kLeastShareToWiden;
  return Climb(wider, vetoes) || (aim.is_required && Climb(aim, vetoes));
}

bool Ladder::Climb(const Aim& aim, Vetoes& vetoes) const {
  Prediction now = Predict(vetoes);
  const double target = now.noise * std::pow(10, -aim.gain_db / 10);
  // Even a layer that costs nothing is one more in float.
  const double layer_cost =
      1 + (now.time / std::max<size_t>(1, now.products) / 4);
  bool raised = false;
  while (now.noise > target) {
    std::list<size_t> loudest(sources_.size());
    std::iota(loudest.begin(), loudest.end(), 0);
    loudest.sort([&](size_t one, size_t other) {
      return now.noises[one] > now.noises[other];
    });
    std::optional<std::pair<Vetoes, Prediction>> best;
    double best_value = 0;
    size_t tried = 0;
    while (!loudest.empty()) {
      if (now.noises[loudest.front()] <= aim.min_share / 4 * now.noise ||
          (best && tried >= kCandidates)) {
        break;
      }
      ++tried;
      for (Vetoes& moved : Moves(TakeAlike(loudest, now), aim, vetoes)) {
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
