#include "engine/refine/range_search.h"

#include <array>
#include <vector>

#include "absl/status/status_macros.h"
#include "engine/refine/noise_probe.h"

namespace quantd {
namespace {

// The first is the calibrated range.
constexpr auto kFactors = std::to_array<float>({1, 0.7, 1.5});
// A smaller gain may be chance.
constexpr double kClearlyBetter = 0.8;

}  // namespace

absl::StatusOr<RangeFactors> SearchRanges(const Steps& steps,
                                          const Workload& work,
                                          const StatisticsByTensor& statistics,
                                          const Vetoes& vetoes,
                                          const SampleSet& samples,
                                          const SampleRunner& runner) {
  const Network& network = steps.network();
  const v1::Plan outline = network.Outline(vetoes);
  const auto families = GridFamilies(network, outline);
  std::vector<v1::Plan> plans(kFactors.size(), outline);
  std::vector<Disturbance> disturbances;
  for (size_t i = 0; i < kFactors.size(); ++i) {
    RangeFactors all;
    for (const auto& [tensor, members] : families) all[tensor] = kFactors[i];
    ChooseScales(network, statistics, all, plans[i]);
    for (const auto& [tensor, members] : families) {
      disturbances.push_back(RoundingOf(steps, plans[i], tensor));
    }
  }
  ASSIGN_OR_RETURN(const std::vector<double> noise,
                   MeasureNoise(steps, work, disturbances, samples, runner));

  RangeFactors chosen;
  size_t place = 0;
  for (const auto& [tensor, members] : families) {
    double least = kClearlyBetter * noise[place];
    for (size_t i = 1; i < kFactors.size(); ++i) {
      const double candidate = noise[(i * families.size()) + place];
      if (candidate >= least) continue;
      least = candidate;
      chosen[tensor] = kFactors[i];
    }
    ++place;
  }
  return chosen;
}

}  // namespace quantd
