#ifndef QUANTD_ENGINE_METHODS_METHOD_H_
#define QUANTD_ENGINE_METHODS_METHOD_H_

#include <optional>
#include <span>
#include <string_view>

#include "engine/measure/evaluator.h"
#include "engine/plan/choose_scales.h"

namespace quantd {

// A plan for a float model, with what it was made from.
struct Candidate {
  // Makes the plan again from the vetoes and the ranges. Fitted weights go.
  void Replan();

  const Network* network;
  const StatisticsByTensor* statistics;  // Null before calibration.
  Vetoes vetoes;
  Ranges ranges;
  Plan plan;
  std::optional<Scores> scores;  // As Evaluator::Try gave them for this plan.
};

// Nothing if the method has no change to propose.
using Proposal = absl::StatusOr<std::optional<Candidate>>;

// When a method runs, and what it may change.
enum class Phase {
  kRescale,  // Before calibration: the plan's rescalings.
  kChoose,   // Vetoes and ranges. The plan is then made again.
  kFit,      // After each new plan: its fitted weights.
  kFinish,   // On the last plan: the types of its floats.
};

// One way to make a plan better. It does only its mathematics: the search runs
// it, checks its proposal, and keeps it.
struct Method {
  std::string_view name;
  Phase phase;
  Proposal (*propose)(Candidate candidate, Evaluator& evaluator);
  // Whether it needs real samples, and a model that can run in steps.
  bool refines = true;
  // Whether its proposal is kept only if unused samples bear it out.
  bool is_tried = false;
};

// In the order in which they run.
std::span<const Method> Methods();

Proposal RescaleChannels(Candidate candidate, Evaluator& evaluator);
Proposal ScreenIntegerLayers(Candidate candidate, Evaluator& evaluator);
Proposal ScreenStoredWeights(Candidate candidate, Evaluator& evaluator);
Proposal SpareBlockInputs(Candidate candidate, Evaluator& evaluator);
Proposal SpareFrontEnd(Candidate candidate, Evaluator& evaluator);
Proposal WidenRanges(Candidate candidate, Evaluator& evaluator);
Proposal FitWeights(Candidate candidate, Evaluator& evaluator);
Proposal ChooseHalfPrecision(Candidate candidate, Evaluator& evaluator);

}  // namespace quantd

#endif  // QUANTD_ENGINE_METHODS_METHOD_H_
