#include "engine/measure/evaluator.h"

#include "engine/config/effort.h"
#include "engine/config/options.h"
#include "engine/graph/extract.h"
#include "engine/lower/realize.h"
#include "engine/measure/layer_trials.h"
#include "engine/measure/twin_run.h"
#include "engine/runtime/cpu.h"

namespace quantd {
namespace {

constexpr size_t kMaxKeptBytes = 16 << 20;
// The size of the outputs is judged by so many samples, which are always kept.
constexpr size_t kFirstSamples = 4;
// With less work, a second executor takes longer to make than it saves.
constexpr uint64_t kMinRoughBytes = 4 << 20;
constexpr size_t kMinRoughSamples = 16;
// A tensor's power is then within 2%.
constexpr double kMinRoughSqnrDb = 18;
constexpr size_t kMinAffordableSamples = 12;
// What a step costs besides its products, in multiplications.
constexpr double kStepOverhead = 1e6;

absl::flat_hash_set<std::string> WatchedValues(const Network& network,
                                               const Plan& plan) {
  absl::flat_hash_set<std::string> values;
  for (const auto& [name, grid] : plan.activations) values.insert(name);
  for (const Layer& layer : network.layers) {
    if (!IsAnalysed(layer, plan[layer])) continue;
    values.insert(layer.output());
    for (const std::string& operand : OperandsOf(network.index, *layer.node)) {
      values.insert(operand);
    }
  }
  return values;
}

absl::StatusOr<Outputs> OutputsOf(const Executor& executor,
                                  const Sample& sample) {
  ASSIGN_OR_RETURN(const std::vector<Value> values,
                   executor.Run(sample.inputs));
  Outputs outputs;
  for (const Value& value : values) {
    ASSIGN_OR_RETURN(outputs.emplace_back(), TensorsIn(value));
  }
  return outputs;
}

}  // namespace

Evaluator::Evaluator(Network network, const Plan& widest,
                     const Criteria& criteria, const Datasets& data,
                     const SampleRunner& runner)
    : network_(std::move(network)),
      watched_(WatchedValues(network_, widest)),
      executor_(network_.model(), watched_),
      criteria_(criteria),
      data_(data),
      runner_(runner) {}

absl::StatusOr<std::unique_ptr<Executor>> Evaluator::Rough(
    absl::flat_hash_set<std::string> more) const {
  const uint64_t bytes = ConstantBytes(network_.model());
  // The other presets lose more by it than the time is worth. And who names a
  // way to choose ranges gets it exactly.
  const bool is_exact =
      network_.options.preset() != v1::PRESET_FAST ||
      std::ranges::any_of(network_.layers, [](const Layer& layer) {
        return layer.scheme.calibrate_mode != v1::CALIBRATE_MODE_MSE;
      });
  if (!CpuHasBfloat16() || is_exact || bytes < kMinRoughBytes ||
      bytes > kMaxPackedBytes || data_.calibration.size() < kMinRoughSamples) {
    return nullptr;
  }
  more.insert(watched_.begin(), watched_.end());
  auto rough =
      std::make_unique<Executor>(network_.model(), more, Arithmetic::kBfloat16);
  Twins twins;
  for (const std::string& value : watched_) twins[value] = value;
  bool agrees = true;
  RETURN_IF_ERROR(runner_.MapReduce(
      data_.calibration.First(2),
      [&](const Sample& sample) -> absl::StatusOr<bool> {
        const auto differences =
            RunTwins(executor_, sample.inputs, *rough, sample.inputs, twins);
        return differences.ok() &&
               std::ranges::all_of(*differences, [](const auto& entry) {
                 return entry.second.SqnrDb() >= kMinRoughSqnrDb;
               });
      },
      [&](bool on_sample) { agrees &= on_sample; }));
  if (!agrees) return nullptr;
  return rough;
}

SampleSet Evaluator::FittingSamples() const {
  const size_t count = data_.calibration.size();
  return data_.calibration.First(
      std::min(EffortFor(network_.options).walk_samples, count - (count / 4)));
}

SampleSet Evaluator::UnusedSamples() const {
  const SampleSet unused = data_.calibration.After(FittingSamples().size());
  return unused.size() < kFirstSamples ? data_.calibration : unused;
}

absl::StatusOr<Evaluator::Reference> Evaluator::Record(const SampleSet& samples,
                                                       size_t least) const {
  std::vector<Outputs> recorded;
  size_t bytes = 1;
  const auto record = [&](const SampleSet& some) {
    return runner_.MapReduce(
        some,
        [&](const Sample& sample) { return OutputsOf(executor_, sample); },
        [&](const Outputs& outputs) {
          recorded.push_back(outputs);
          bytes += BytesIn(outputs);
        });
  };
  RETURN_IF_ERROR(record(samples.First(kFirstSamples)));
  const size_t kept =
      kFirstSamples * std::max<size_t>(1, kMaxKeptBytes / bytes);
  RETURN_IF_ERROR(record(samples.First(kept).After(kFirstSamples)));
  return Reference{samples.First(std::max(kept, least)), std::move(recorded)};
}

absl::StatusOr<Scores> Evaluator::Score(const Plan& plan,
                                        const Reference& reference) const {
  ASSIGN_OR_RETURN(
      const Model realized,
      Realize(WithFittedWeights(network_.model(), plan, plan.fitted),
              ForExecutor(plan)));
  return Score(realized, reference);
}

absl::StatusOr<Scores> Evaluator::Score(const Model& changed,
                                        const Reference& reference) const {
  const Executor executor(changed);
  return ScoreSamples(
      criteria_, reference.samples, runner_,
      [&](const Sample& sample) -> absl::StatusOr<Outputs> {
        if (sample.index < reference.outputs.size()) {
          return reference.outputs[sample.index];
        }
        return OutputsOf(executor_, sample);
      },
      [&](const Sample& sample) { return OutputsOf(executor, sample); });
}

Evaluator::TrialKey Evaluator::KeyOf(const Plan& plan, const Layer& layer) {
  std::vector<Grid> grids;
  for (const auto* tensors : {&plan[layer].inputs, &plan[layer].outputs}) {
    for (const std::string& name : *tensors) {
      grids.push_back(plan.activations.at(name));
    }
  }
  return {layer.id(), plan[layer], std::move(grids)};
}

absl::Status Evaluator::TryAlone(const Plan& plan,
                                 std::span<const Layer* const> layers,
                                 const SampleSet& samples) {
  if (layers.empty()) return absl::OkStatus();
  LayerTrials trials;
  for (const Layer* layer : layers) {
    RETURN_IF_ERROR(trials.Add(network_, *layer, plan));
  }
  LayerTrials::Differences total;
  RETURN_IF_ERROR(runner_.MapReduce(
      samples,
      [&](const Sample& sample) -> absl::StatusOr<LayerTrials::Differences> {
        LayerTrials::Differences differences;
        RETURN_IF_ERROR(
            executor_.Run(sample.inputs, trials.Observe(differences)).status());
        return differences;
      },
      [&](const auto& differences) { AddEach(differences, total); }));
  for (const auto& [layer, difference] : total) {
    own_sqnr_db_[KeyOf(plan, *layer)] = difference.SqnrDb();
  }
  return absl::OkStatus();
}

std::optional<double> Evaluator::OwnSqnrDb(const Plan& plan,
                                           const Layer& layer) const {
  const auto found = own_sqnr_db_.find(KeyOf(plan, layer));
  if (found == own_sqnr_db_.end()) return std::nullopt;
  return found->second;
}

absl::StatusOr<const Evaluator::Reference*> Evaluator::Unused() {
  if (!unused_) {
    ASSIGN_OR_RETURN(const SampleSet samples, Affordable(UnusedSamples()));
    ASSIGN_OR_RETURN(unused_, Record(samples, kFirstSamples));
  }
  return &*unused_;
}

absl::StatusOr<Scores> Evaluator::Try(const Plan& plan) {
  ASSIGN_OR_RETURN(const Reference* unused, Unused());
  return Score(plan, *unused);
}

absl::StatusOr<const Sensitivity*> Evaluator::SensitivityOf(
    const Plan& plan, const StatisticsByTensor& statistics) {
  if (!sensitivity_) {
    ASSIGN_OR_RETURN(const BackwardPass pass, Backward());
    ASSIGN_OR_RETURN(const SampleSet samples, Affordable(FittingSamples()));
    ASSIGN_OR_RETURN(sensitivity_,
                     Sensitivity::Measure(*steps_, pass, plan, statistics,
                                          samples, runner_));
  }
  return &*sensitivity_;
}

absl::StatusOr<BackwardPass> Evaluator::Backward() {
  ASSIGN_OR_RETURN(const Reference* unused, Unused());
  ASSIGN_OR_RETURN(const Steps* steps, InSteps());
  return BackwardPass(*steps, criteria_, unused->outputs);
}

absl::StatusOr<SampleSet> Evaluator::Affordable(const SampleSet& samples) {
  ASSIGN_OR_RETURN(const Steps* steps, InSteps());
  const Effort effort = EffortFor(network_.options);
  const double run =
      steps->work().AllMultiplications() + (kStepOverhead * steps->size());
  return samples.First(static_cast<size_t>(
      std::clamp<double>(effort.noise_multiplications / run,
                         kMinAffordableSamples, effort.noise_samples)));
}

bool Evaluator::HasSteps() const {
  return ConstantBytes(network_.model()) <= kLargeWeightBytes ||
         AsksForRefinement(network_.options);
}

absl::StatusOr<const Steps*> Evaluator::InSteps() {
  if (!steps_) {
    ASSIGN_OR_RETURN(const Sample sample, data_.calibration.Load(0));
    RETURN_IF_ERROR(steps_.emplace(network_).MeasureWork(sample));
  }
  return &*steps_;
}

}  // namespace quantd
