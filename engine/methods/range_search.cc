// Tries a narrower and a wider range for each activation alone, and keeps one
// that is clearly better for the model's outputs. A tensor's own error cannot
// tell whether its rare large values are noise or the whole signal.
#include <array>
#include <vector>

#include "absl/status/status_macros.h"
#include "engine/measure/noise_probe.h"
#include "engine/methods/method.h"
#include "engine/plan/outline.h"

namespace quantd {
namespace {

// The first is the calibrated range.
constexpr auto kFactors = std::to_array<float>({1, 0.7, 1.5});
// A smaller gain may be chance.
constexpr double kClearlyBetter = 0.8;

}  // namespace

Proposal SearchRanges(Candidate candidate, Evaluator& evaluator) {
  const Network& network = evaluator.network();
  if (!network.options.range_search()) return std::nullopt;
  ASSIGN_OR_RETURN(const Steps* steps, evaluator.InSteps());
  const Plan outline = Outline(network, candidate.vetoes);
  const auto families = GridFamilies(network, outline);
  std::vector<Plan> plans(kFactors.size(), outline);
  std::vector<Disturbance> disturbances;
  for (size_t i = 0; i < kFactors.size(); ++i) {
    RangeFactors all;
    for (const auto& [tensor, members] : families) all[tensor] = kFactors[i];
    ChooseScales(network, *candidate.statistics, all, plans[i]);
    for (const auto& [tensor, members] : families) {
      disturbances.push_back(RoundingOf(*steps, plans[i], tensor));
    }
  }
  ASSIGN_OR_RETURN(
      const std::vector<double> noise,
      evaluator.MeasureNoise(disturbances, evaluator.data().calibration));

  size_t place = 0;
  for (const auto& [tensor, members] : families) {
    double least = kClearlyBetter * noise[place];
    for (size_t i = 1; i < kFactors.size(); ++i) {
      const double tried = noise[(i * families.size()) + place];
      if (tried >= least) continue;
      least = tried;
      candidate.range_factors[tensor] = kFactors[i];
    }
    ++place;
  }
  return candidate;
}

}  // namespace quantd
