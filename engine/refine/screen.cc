#include "engine/refine/screen.h"

#include <algorithm>
#include <cmath>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"

namespace quantd {
namespace {

constexpr size_t kTrialSamples = 8;
constexpr double kWeightsOnlySqnrDb = 25;

// A convolution that cuts its input into patches and hands them to float
// layers. Its runtime rounds its output all the same, and every later layer
// reads that.
bool EmbedsPatches(const Network& network, const Layer& layer,
                   const v1::Plan& plan) {
  const Tensor* weights = network.index.Constant(layer.node->Input(1));
  if (!layer.node->Is("Conv") || !weights || weights->rank() < 3) return false;
  const Shape kernel(weights->shape().begin() + 2, weights->shape().end());
  return ElementCount(kernel) > 1 &&
         layer.node->Get("strides", Shape()) == kernel &&
         std::ranges::none_of(plan.layers(), [&](const v1::LayerPlan& reader) {
           return std::ranges::count(reader.inputs(), layer.output()) > 0;
         });
}

// The less that float arithmetic would cost, the more int8 has to deliver.
double NeededSqnrDb(const Network& network, const Layer& layer,
                    const v1::Plan& plan, bool reads_float_concat) {
  // A Concat left in float joins unlike things, which its reader's grid would
  // make share a scale after all.
  if (reads_float_concat || EmbedsPatches(network, layer, plan)) return 30;
  // A float convolution needs conversions on both sides.
  if (!layer.node->Is("Gemm") && !layer.node->Is("MatMul")) return 15;
  // A product of two activations does not even save space.
  return layer.weights.empty() ? 30 : 20;
}

bool IsOnTrial(const Layer& layer, const v1::LayerPlan& plan,
               v1::Precision precision) {
  return layer.role == Role::kProduct && layer.obstacle.empty() &&
         layer.scheme.fallback && plan.precision() == precision &&
         layer.scheme.precision == v1::PRECISION_INTEGER;
}

}  // namespace

Screen::Screen(const Network& network, const Executor& float_executor,
               const SampleSet& samples, const SampleRunner& runner)
    : network_(network),
      float_executor_(float_executor),
      samples_(samples.First(kTrialSamples)),
      runner_(runner) {}

absl::Status Screen::Try(v1::Precision precision, const PlanIndex& plan) {
  LayerTrials trials;
  for (const Layer& layer : network_.layers) {
    if (!IsOnTrial(layer, *plan.layers.at(layer.node->name), precision)) {
      continue;
    }
    RETURN_IF_ERROR(trials.Add(network_, layer, plan));
  }
  if (trials.empty()) return absl::OkStatus();
  LayerTrials::Differences total;
  RETURN_IF_ERROR(runner_.MapReduce(
      samples_,
      [&](const Sample& sample) -> absl::StatusOr<LayerTrials::Differences> {
        LayerTrials::Differences differences;
        RETURN_IF_ERROR(
            float_executor_.Run(sample.inputs, trials.Observe(differences))
                .status());
        return differences;
      },
      [&](const LayerTrials::Differences& differences) {
        AddEach(differences, total);
      }));
  for (const auto& [key, difference] : total) {
    errors_[key] = difference.SqnrDb();
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> Screen::VetoRuined(v1::Precision precision,
                                        const v1::Plan& plan, Vetoes& vetoes) {
  const v1::Plan runnable = ForExecutor(plan);
  const PlanIndex index(runnable);
  RETURN_IF_ERROR(Try(precision, index));
  absl::flat_hash_set<std::string> joined_in_float;
  bool vetoed = false;
  for (size_t i = 0; i < network_.layers.size(); ++i) {
    const Layer& layer = network_.layers[i];
    const v1::LayerPlan& decided = runnable.layers(i);
    const bool integer = IsInteger(decided);
    const bool reads_joined =
        std::ranges::any_of(layer.node->inputs, [&](const std::string& input) {
          return joined_in_float.contains(input);
        });
    // TensorRT's rules never join integers, so there it says nothing.
    if (!integer &&
        ((layer.node->Is("Concat") && layer.role == Role::kArithmetic) ||
         (reads_joined && layer.role == Role::kMovement))) {
      joined_in_float.insert(layer.output());
    }
    if (!IsOnTrial(layer, decided, precision)) continue;
    const auto error = errors_.find(TrialKey(index, decided));
    const double needed =
        integer ? NeededSqnrDb(network_, layer, runnable, reads_joined)
                : kWeightsOnlySqnrDb;
    if (error == errors_.end() || error->second >= needed) continue;
    vetoes[layer.node->name] = {
        absl::StrFormat(
            "%s its own output would have %.1f dB, under %g dB",
            integer ? "in integers" : "even with only its weights in integers",
            std::floor(error->second * 10) / 10, needed),
        /*spares_weights=*/!integer};
    vetoed = true;
  }
  return vetoed;
}

}  // namespace quantd
