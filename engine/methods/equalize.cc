#include "engine/methods/equalize.h"

#include <algorithm>
#include <map>

#include "engine/base/disjoint_sets.h"
#include "engine/methods/balance.h"
#include "engine/plan/plan.h"

namespace quantd {
namespace {

// A smaller predicted gain is within the error of the prediction.
constexpr double kMinGainDb = 0.5;

// The factors that meet in rounded tensors, as one problem.
struct Group {
  // The factor's place in the problem.
  int PlaceOf(int factor, const std::vector<Bounds>& allowed) {
    const auto [entry, is_new] = places.try_emplace(factor, places.size());
    if (is_new) problem.allowed.push_back(allowed[factor]);
    return entry->second;
  }

  BalanceProblem problem;
  std::map<int, int> places;
  std::map<std::string, size_t> tensors;
};

std::vector<Bounds> AllowedFactors(const Network& network,
                                   const ChannelTrace& trace,
                                   const StatisticsByChannel& statistics,
                                   Clips clips) {
  std::vector<Bounds> allowed(trace.factor_count, kAnyFactor);
  allowed[ChannelMap::kFixed] = {1, 1};
  const auto fix = [&](const std::string& tensor) {
    const auto map = trace.tensors.find(tensor);
    if (map == trace.tensors.end()) return;
    for (const int factor : map->second.factors) allowed[factor] = {1, 1};
  };
  for (const Layer* maker : trace.makers) {
    const bool normalizes = maker->node->Is("LayerNormalization");
    if (!(normalizes ? network.options.smooth() : network.options.equalize())) {
      fix(maker->output());
    }
  }
  for (const auto& [tensor, map] : trace.tensors) {
    if (!statistics.at(tensor).is_usable) fix(tensor);
  }
  // A channel may grow until it just meets the bound. If it met it before, it
  // must still do so in the same place.
  for (const auto& [tensor, bound] : trace.clipped) {
    if (clips == Clips::kStop) fix(tensor);
    const auto map = trace.tensors.find(tensor);
    if (map == trace.tensors.end() || !statistics.at(tensor).is_usable) {
      continue;
    }
    for (size_t c = 0; c < map->second.factors.size(); ++c) {
      Bounds& range = allowed[map->second.factors[c]];
      range = {1, std::clamp(bound / statistics.at(tensor).largest[c], 1.0F,
                             range.high)};
    }
  }
  return allowed;
}

std::map<int, Group> FindGroups(const Network& network, const Plan& outline,
                                const ChannelTrace& trace,
                                const StatisticsByChannel& statistics,
                                Clips clips) {
  const std::vector<Bounds> allowed =
      AllowedFactors(network, trace, statistics, clips);
  std::vector<std::pair<std::string, const ChannelMap*>> rounded;
  DisjointSets sets(trace.factor_count);
  for (const auto& [tensor, map] : trace.tensors) {
    if (!outline.activations.contains(tensor) ||
        !statistics.at(tensor).is_usable) {
      continue;
    }
    rounded.emplace_back(tensor, &map);
    const int free = std::ranges::max(map.factors);
    for (const int factor : map.factors) {
      if (factor != ChannelMap::kFixed) sets.Join(free, factor);
    }
  }
  std::map<int, Group> groups;
  std::map<std::string, Group*> group_of;
  for (const auto& [tensor, map] : rounded) {
    Group& group = groups[sets.Find(std::ranges::max(map->factors))];
    group_of[tensor] = &group;
    group.tensors[tensor] = group.problem.tensors.size();
    const ChannelStatistics& seen = statistics.at(tensor);
    BalancedTensor& added =
        group.problem.tensors.emplace_back(&seen, seen.Ranges());
    for (const int factor : map->factors) {
      added.factors.push_back(group.PlaceOf(factor, allowed));
    }
  }
  for (const Layer* reader : trace.readers) {
    const LayerChoice& choice = outline[*reader];
    const auto group = group_of.find(reader->node->inputs[0]);
    if (group == group_of.end() || !choice.IsInteger()) continue;
    group->second->problem.readers.push_back(
        {*Linear::Match(network.index, *reader->node),
         group->second->tensors.at(group->first), choice.weights.data(),
         reader->scheme.input_bits});
  }
  return groups;
}

}  // namespace

void Equalize(const Network& network, const Plan& outline,
              const ChannelTrace& trace, const StatisticsByChannel& statistics,
              Clips clips, RescalingsByNode& rescalings) {
  std::vector<float> chosen(trace.factor_count, 1);
  for (auto& [root, group] :
       FindGroups(network, outline, trace, statistics, clips)) {
    group.problem.rounds_adaptively = network.options.adaptive_rounding();
    const Balance balance = ChooseBalance(group.problem);
    if (balance.gain_db < kMinGainDb) continue;
    for (const auto& [factor, place] : group.places) {
      chosen[factor] = balance.factors[place];
    }
  }

  // Empty if all are 1.
  const auto factors_of = [&](const std::string& tensor) {
    std::vector<float> factors;
    if (const auto map = trace.tensors.find(tensor);
        map != trace.tensors.end()) {
      for (const int factor : map->second.factors) {
        factors.push_back(chosen[factor]);
      }
    }
    if (std::ranges::count(factors, 1.0F) == std::ssize(factors)) {
      factors.clear();
    }
    return factors;
  };
  for (const Layer* maker : trace.makers) {
    const std::vector<float> factors = factors_of(maker->output());
    for (const Node* node : {maker->node, maker->bias_add}) {
      if (!node || factors.empty()) continue;
      rescalings[node->name].outputs = factors;
    }
  }
  for (const Layer* reader : trace.readers) {
    const std::vector<float> factors = factors_of(reader->node->inputs[0]);
    if (!factors.empty()) rescalings[reader->id()].inputs = factors;
  }
}

}  // namespace quantd
