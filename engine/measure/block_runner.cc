#include "engine/measure/block_runner.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "absl/status/status_macros.h"
#include "engine/config/effort.h"
#include "engine/lower/realize.h"
#include "engine/passes/passes.h"
#include "engine/runtime/draws.h"

namespace quantd {
namespace {

constexpr size_t kMinSamples = 4;

class BlockRunner {
 public:
  BlockRunner(const Steps& steps, const Plan& plan, const SampleSet& samples,
              const SampleRunner& runner)
      : steps_(steps),
        network_(steps.network()),
        plan_(ForExecutor(plan)),
        samples_(samples),
        runner_(runner) {}

  absl::StatusOr<WeightStore> Run(const Fitter& fitter) {
    const Workload& work = steps_.work();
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
      const Layer* layer = steps_[i].layer;
      runner_.Report(i, steps_.size());
      if (layer && fitter.wants(*layer)) {
        RETURN_IF_ERROR(
            BringIn(std::max(kMinSamples, budget / ((2 * peak_ahead[i]) + 1))));
        ASSIGN_OR_RETURN(auto fitted, fitter.fit(*layer, InputsOf(*layer)));
        if (fitted) fitted_[layer->id()] = *std::move(fitted);
      }
      ASSIGN_OR_RETURN(pieces_.emplace_back(), Quantized(steps_[i]));
      RETURN_IF_ERROR(runner_.ForEachIndex(
          runs_.size(), [&](size_t run) { return Advance(i, runs_[run]); }));
    }
    return std::move(fitted_);
  }

 private:
  struct TwinRun {
    Frontier floats;
    Frontier quantized;
    uint64_t seed = 0;
  };

  absl::Status Advance(size_t index, TwinRun& run) const {
    const Step& step = steps_[index];
    DrawFor(run.seed);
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
          run.seed = sample.seed;
          for (size_t i = 0; i < pieces_.size(); ++i) {
            RETURN_IF_ERROR(Advance(i, run));
          }
          return absl::OkStatus();
        });
  }

  std::vector<TwinInput> InputsOf(const Layer& layer) const {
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
    return inputs;
  }

  // Null if the step is the same in both models, or nearly so.
  absl::StatusOr<std::unique_ptr<Piece>> Quantized(const Step& step) const {
    const bool differs = step.layer ? plan_[*step.layer].IsQuantized() &&
                                          step.layer->role != Role::kResidual
                                    : !step.node.subgraphs.empty();
    if (!differs) return nullptr;
    ASSIGN_OR_RETURN(
        Model model,
        Realize(WithFittedWeights(step.floats.model(), plan_, fitted_), plan_));
    RemoveDeadCode(model);
    return std::make_unique<Piece>(std::move(model));
  }

  const Steps& steps_;
  const Network& network_;
  const Plan plan_;
  const SampleSet& samples_;
  const SampleRunner& runner_;
  std::vector<std::unique_ptr<Piece>> pieces_;  // By step, so far.
  std::vector<TwinRun> runs_;
  WeightStore fitted_;
};

}  // namespace

absl::StatusOr<WeightStore> RunBlocks(const Steps& steps, const Plan& plan,
                                      const SampleSet& samples,
                                      const SampleRunner& runner,
                                      const Fitter& fitter) {
  return BlockRunner(steps, plan, samples, runner).Run(fitter);
}

}  // namespace quantd
