#include "engine/methods/method.h"

#include <array>

#include "engine/plan/outline.h"

namespace quantd {

std::span<const Method> Methods() {
  static constexpr auto kMethods = std::to_array<Method>({
      {"rescale channels", Phase::kRescale, RescaleChannels},
      {"spare the front end", Phase::kChoose, SpareFrontEnd, false},
      {"screen integer layers", Phase::kChoose, ScreenIntegerLayers, false},
      {"screen stored weights", Phase::kChoose, ScreenStoredWeights, false},
      {"spare block inputs", Phase::kChoose, SpareBlockInputs, false},
      {"search ranges", Phase::kChoose, WidenRanges, true, true},
      {"fit weights", Phase::kFit, FitWeights, true, true},
      {"find what float16 holds", Phase::kFinish, ChooseHalfPrecision, false},
  });
  return kMethods;
}

void Candidate::Replan() {
  Rescalings rescalings = std::move(plan.rescalings);
  plan = Outline(*network, vetoes);
  plan.rescalings = std::move(rescalings);
  ChooseScales(*network, *statistics, ranges, plan);
  scores.reset();
}

}  // namespace quantd
