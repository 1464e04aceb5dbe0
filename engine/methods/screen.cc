// Tries each product alone, on float inputs, and moves each that does too badly
// one step toward float. Statistics cannot tell whether a rounded operand
// matters, for that depends on the other one; a trial catches outlier channels,
// mixed ranges and flat attention alike.
#include <algorithm>
#include <cmath>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "engine/lower/realize.h"
#include "engine/methods/method.h"

namespace quantd {
namespace {

constexpr size_t kTrialSamples = 8;
constexpr double kWeightsOnlySqnrDb = 25;

// A convolution that cuts its input into patches and hands them to float
// layers. Its runtime rounds its output all the same, and every later layer
// reads that.
bool EmbedsPatches(const Network& network, const Layer& layer,
                   const Plan& plan) {
  const Tensor* weights = network.index.Constant(layer.node->Input(1));
  if (!layer.node->Is("Conv") || !weights || weights->rank() < 3) return false;
  const Shape kernel(weights->shape().begin() + 2, weights->shape().end());
  return ElementCount(kernel) > 1 &&
         layer.node->Get("strides", Shape()) == kernel &&
         std::ranges::none_of(plan.layers, [&](const auto& reader) {
           return std::ranges::count(reader.second.inputs, layer.output()) > 0;
         });
}

// The less that float arithmetic would cost, the more int8 has to deliver.
double NeededSqnrDb(const Network& network, const Layer& layer,
                    const Plan& plan, bool reads_float_concat) {
  // A Concat left in float joins unlike things, which its reader's grid would
  // make share a scale after all.
  if (reads_float_concat || EmbedsPatches(network, layer, plan)) return 30;
  // A float convolution needs conversions on both sides.
  if (!IsMatrixProduct(*layer.node)) return 15;
  // A product of two activations does not even save space.
  return layer.weights.empty() ? 30 : 20;
}

Proposal Screen(v1::Precision precision, Candidate candidate,
                Evaluator& evaluator) {
  const Network& network = evaluator.network();
  const Plan plan = ForExecutor(candidate.plan);
  const auto is_on_trial = [&](const Layer& layer) {
    return layer.role == Role::kProduct && layer.obstacle.empty() &&
           layer.scheme.fallback && plan[layer].precision == precision &&
           layer.scheme.precision == v1::PRECISION_INTEGER;
  };
  std::vector<const Layer*> tried;
  for (const Layer& layer : network.layers) {
    if (is_on_trial(layer)) tried.push_back(&layer);
  }
  RETURN_IF_ERROR(evaluator.TryAlone(
      plan, tried, evaluator.AnySamples().First(kTrialSamples)));

  absl::flat_hash_set<std::string> joined_in_float;
  bool vetoed = false;
  for (const Layer& layer : network.layers) {
    const bool integer = plan[layer].IsInteger();
    const bool reads_joined =
        std::ranges::any_of(layer.node->inputs, [&](const std::string& input) {
          return joined_in_float.contains(input);
        });
    // For a target that never joins integers, a float Concat says nothing.
    if (!integer &&
        ((layer.node->Is("Concat") && layer.role == Role::kArithmetic) ||
         (reads_joined && layer.role == Role::kMovement))) {
      joined_in_float.insert(layer.output());
    }
    if (!is_on_trial(layer)) continue;
    const std::optional<double> own = evaluator.OwnSqnrDb(plan, layer);
    const double needed = integer
                              ? NeededSqnrDb(network, layer, plan, reads_joined)
                              : kWeightsOnlySqnrDb;
    if (!own || *own >= needed) continue;
    candidate.vetoes[layer.id()] = {
        absl::StrFormat(
            "%s its own output would have %.1f dB, under %g dB",
            integer ? "in integers" : "even with only its weights in integers",
            std::floor(*own * 10) / 10, needed),
        integer ? network.target().AboveInteger() : Rung::kFloat};
    vetoed = true;
  }
  if (!vetoed) return std::nullopt;
  return candidate;
}

}  // namespace

Proposal ScreenIntegerLayers(Candidate candidate, Evaluator& evaluator) {
  return Screen(v1::PRECISION_INTEGER, std::move(candidate), evaluator);
}

Proposal ScreenStoredWeights(Candidate candidate, Evaluator& evaluator) {
  return Screen(v1::PRECISION_WEIGHTS_ONLY, std::move(candidate), evaluator);
}

}  // namespace quantd
