// Widens an activation's range where the model's outputs gain by it. A tensor's
// own error cannot tell whether its rare large values are noise or the whole
// signal. No range is narrowed: gradients tell only what small changes do, and
// are zero at values that saturate a softmax, however much those matter.
#include <cmath>
#include <optional>
#include <utility>

#include "absl/status/status_macros.h"
#include "engine/methods/method.h"
#include "engine/plan/outline.h"

namespace quantd {
namespace {

// The ends that are tried, as powers of kRatio times the calibrated ones.
constexpr double kRatio = 1.0905;  // 8 to an octave.
constexpr int kMostSteps = 48;
// The next sample may go a little past all that were seen.
constexpr float kHeadroom = 1.1F;
// A smaller gain may be chance.
constexpr double kClearlyBetter = 0.9;

Bounds BestRange(const ErrorProfile& profile, const Grid& grid,
                 const Statistics& seen, bool is_symmetric) {
  const auto noise = [&](Bounds ends) {
    return profile.Noise(ends,
                         (1.0 * ends.high - ends.low) / (grid.max - grid.min));
  };
  const Bounds start = grid.Ends();
  Bounds best = start;
  double least = kClearlyBetter * noise(start);
  for (const bool is_high : {true, false, true}) {
    const float end = is_high ? start.high : start.low;
    const float extreme =
        is_symmetric
            ? seen.magnitude()
            : std::abs(is_high ? seen.extremes().high : seen.extremes().low);
    Bounds tried = best;
    for (int step = 0; step <= kMostSteps; ++step) {
      const auto moved = static_cast<float>(end * std::pow(kRatio, step));
      if (step > 0 && std::abs(moved) > kHeadroom * extreme) break;
      (is_high ? tried.high : tried.low) = moved;
      if (is_symmetric) (is_high ? tried.low : tried.high) = -moved;
      if (const double found = noise(tried); found < least) {
        least = found;
        best = tried;
      }
    }
  }
  return best;
}

}  // namespace

Proposal WidenRanges(Candidate candidate, Evaluator& evaluator) {
  const Network& network = evaluator.network();
  const Plan& plan = candidate.plan;
  if (!network.options.range_search() || plan.activations.empty()) {
    return std::nullopt;
  }
  ASSIGN_OR_RETURN(const Sensitivity* sensitivity,
                   evaluator.SensitivityOf(plan, *candidate.statistics));
  auto schemes = ActivationSchemes(network.layers, plan);
  for (const Layer& layer : network.layers) {
    if (!plan[layer].output_channel_factors.empty()) {
      schemes.erase(layer.output());
    }
  }
  double all = 0;
  double gain = 0;
  for (const auto& [tensor, site] : sensitivity->sites) {
    const auto scheme = schemes.find(tensor);
    // An override that names a way to choose the range gets it.
    if (!plan.activations.contains(tensor) || scheme == schemes.end() ||
        plan.activations.at(tensor).IsFloat8() ||
        scheme->second->calibrate_mode != network.options.calibrate_mode() ||
        scheme->second->calibrate_mode == v1::CALIBRATE_MODE_GLOBAL_SCALE) {
      continue;
    }
    const Grid& grid = plan.activations.at(tensor);
    const Bounds best =
        BestRange(site.profile, grid, candidate.statistics->at(tensor),
                  scheme->second->symmetric);
    all += site.profile.Noise(grid);
    if (best.low == grid.Ends().low && best.high == grid.Ends().high) continue;
    candidate.ranges[tensor] = best;
    gain += site.profile.Noise(grid) -
            site.profile.Noise(
                best, (1.0 * best.high - best.low) / (grid.max - grid.min));
  }
  if (gain <= (1 - kClearlyBetter) * all) return std::nullopt;
  return candidate;
}

}  // namespace quantd
