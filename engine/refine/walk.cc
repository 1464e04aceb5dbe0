#include "engine/refine/walk.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "absl/status/status_macros.h"
#include "engine/evaluate/layer_trials.h"
#include "engine/passes/passes.h"
#include "engine/quantize/realize.h"
#include "engine/refine/effort.h"
#include "engine/refine/refine_layer.h"
#include "engine/refine/refined_weights.h"

namespace quantd {
namespace {

constexpr size_t kMinSamples = 4;

class Walk {
 public:
  Walk(const Steps& steps, const v1::Plan& plan, const SampleSet& samples,
       const SampleRunner& runner)
      : steps_(steps),
        network_(steps.network()),
        plan_(plan),
        index_(plan),
        runnable_(ForExecutor(plan)),
        runnable_index_(runnable_),
        samples_(samples),
        runner_(runner) {}

  absl::StatusOr<v1::RefinedWeights> Run(const Workload& work) {
    v1::RefinedWeights refined;
    const Effort effort = EffortFor(network_.options);
    const size_t budget =
        std::min(effort.walk_bytes,
                 effort.widest_samples *
                     ((2 * std::ranges::max(work.frontier_bytes)) + 1));
    std::vector<size_t> peak_ahead = work.frontier_bytes;
    for (size_t i = peak_ahead.size(); i-- > 1;) {
      peak_ahead[i - 1] = std::max(peak_ahead[i - 1], peak_ahead[i]);
    }
    for (size_t i = 0; i < steps_.size(); ++i) {
      const std::optional<size_t> place = steps_[i].layer;
      std::optional<v1::RefinedLayer> result;
      if (place &&
          CanRefine(network_, network_.layers[*place], plan_.layers(*place))) {
        RETURN_IF_ERROR(
            BringIn(std::max(kMinSamples, budget / ((2 * peak_ahead[i]) + 1))));
        ASSIGN_OR_RETURN(result, Refine(network_.layers[*place]));
      }
      ASSIGN_OR_RETURN(pieces_.emplace_back(), Quantized(steps_[i], result));
      if (result) *refined.add_layers() = *std::move(result);
      RETURN_IF_ERROR(runner_.ForEachIndex(
          runs_.size(), [&](size_t run) { return Advance(i, runs_[run]); }));
    }
    if (!refined.layers().empty()) {
      refined.set_format_version(kRefinedWeightsFormatVersion);
    }
    return refined;
  }

 private:
  struct TwinRun {
    Frontier floats;
    Frontier quantized;
  };

  absl::Status Advance(size_t index, TwinRun& run) const {
    const Step& step = steps_[index];
    RETURN_IF_ERROR(step.floats.Run(run.floats));
    RETURN_IF_ERROR(
        (pieces_[index] ? *pieces_[index] : step.floats).Run(run.quantized));
    step.Expire(run.floats);
    step.Expire(run.quantized);
    return absl::OkStatus();
  }

  // Has more samples catch up, until there are `wanted`.
  absl::Status BringIn(size_t wanted) {
    const size_t before = runs_.size();
    runs_.resize(std::clamp(wanted, before, samples_.size()));
    return runner_.ForEachIndex(
        runs_.size() - before, [&](size_t newcomer) -> absl::Status {
          ASSIGN_OR_RETURN(const Sample sample,
                           samples_.Load(before + newcomer));
          TwinRun& run = runs_[before + newcomer];
          run.floats = run.quantized = steps_.Start(sample);
          for (size_t i = 0; i < pieces_.size(); ++i) {
            RETURN_IF_ERROR(Advance(i, run));
          }
          return absl::OkStatus();
        });
  }

  absl::StatusOr<std::optional<v1::RefinedLayer>> Refine(
      const Layer& layer) const {
    std::vector<TwinInput> inputs;
    inputs.reserve(runs_.size());
    for (const TwinRun& run : runs_) {
      TwinInput input{run.floats.at(layer.node->inputs[0]),
                      run.quantized.at(layer.node->inputs[0])};
      // Shapes can depend on the data, as after non-maximum suppression.
      if (input.floats.shape() == input.quantized.shape()) {
        inputs.push_back(std::move(input));
      }
    }
    return RefineLayer(network_, layer, index_, inputs, runner_);
  }

  // Null if the step is the same in both models, or nearly so.
  absl::StatusOr<std::unique_ptr<Piece>> Quantized(
      const Step& step, const std::optional<v1::RefinedLayer>& refined) const {
    const bool differs =
        step.layer ? IsQuantized(plan_.layers(*step.layer)) &&
                         network_.layers[*step.layer].role != Role::kResidual
                   : !step.node.subgraphs.empty();
    if (!differs) return nullptr;
    Model model = step.floats.model();
    if (refined) {
      Editor editor(model);
      Install(*refined, FindLayers(editor, network_.rules)[0],
              plan_.layers(*step.layer), editor);
    }
    ASSIGN_OR_RETURN(model, Realize(std::move(model), runnable_index_));
    RemoveDeadCode(model);
    return std::make_unique<Piece>(std::move(model));
  }

  const Steps& steps_;
  const Network& network_;
  const v1::Plan& plan_;
  const PlanIndex index_;
  const v1::Plan runnable_;
  const PlanIndex runnable_index_;
  const SampleSet& samples_;
  const SampleRunner& runner_;
  std::vector<std::unique_ptr<Piece>> pieces_;  // By step, so far.
  std::vector<TwinRun> runs_;
};

}  // namespace

absl::StatusOr<v1::RefinedWeights> RefineWeights(const Steps& steps,
                                                 const Workload& work,
                                                 const v1::Plan& plan,
                                                 const SampleSet& samples,
                                                 const SampleRunner& runner) {
  return Walk(steps, plan, samples, runner).Run(work);
}

}  // namespace quantd
