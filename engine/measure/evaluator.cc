#include "engine/measure/evaluator.h"

#include "engine/config/effort.h"
#include "engine/graph/extract.h"
#include "engine/lower/realize.h"
#include "engine/measure/layer_trials.h"
#include "engine/metrics/sqnr.h"

namespace quantd {
namespace {

constexpr size_t kMaxKeptBytes = 16 << 20;
// The size of the outputs is judged by so many samples, which are always kept.
constexpr size_t kFirstSamples = 4;
// Each step has its own executor, which a huge graph cannot afford.
constexpr size_t kMaxSteps = 5000;
constexpr size_t kMinNoiseSamples = 2;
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
                     const v1::Options& options, const Datasets& data,
                     const SampleRunner& runner)
    : network_(std::move(network)),
      executor_(network_.model(), WatchedValues(network_, widest)),
      criteria_(Criteria::Of(network_.model(), options)),
      data_(data),
      runner_(runner) {}

SampleSet Evaluator::FittingSamples() const {
  const size_t count = data_.calibration.size();
  return data_.calibration.First(
      std::min(EffortFor(network_.options).walk_samples, count - (count / 4)));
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
          for (const std::vector<Tensor>& output : outputs) {
            for (const Tensor& tensor : output) bytes += tensor.bytes().size();
          }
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
  const Executor executor(realized);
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

absl::StatusOr<std::vector<double>> Evaluator::MeasureNoise(
    std::span<const Disturbance> disturbances, const SampleSet& samples) {
  ASSIGN_OR_RETURN(const Steps* const steps, InSteps());
  const auto measure =
      [&](const Sample& sample) -> absl::StatusOr<std::vector<Sqnr>> {
    ASSIGN_OR_RETURN(const Outputs expected,
                     steps->OutputsFrom(0, steps->Start(sample)));
    std::vector<Sqnr> errors(disturbances.size(), Sqnr(criteria_));
    Frontier frontier = steps->Start(sample);
    RETURN_IF_ERROR(steps->Finish(
        0, frontier, [&](size_t step, const Frontier& values) -> absl::Status {
          for (size_t i = 0; i < disturbances.size(); ++i) {
            if (disturbances[i].step != step) continue;
            Frontier disturbed = values;
            RETURN_IF_ERROR(disturbances[i].apply(disturbed));
            (*steps)[step].Expire(disturbed);
            ASSIGN_OR_RETURN(
                const Outputs actual,
                steps->OutputsFrom(step + 1, std::move(disturbed)));
            errors[i].Add({expected, actual});
          }
          return absl::OkStatus();
        }));
    return errors;
  };
  const Effort effort = EffortFor(network_.options);
  const double run =
      steps->work().AllMultiplications() + (kStepOverhead * steps->size());
  const double affordable =
      effort.noise_multiplications / (run * (1 + (disturbances.size() / 2.0)));
  std::vector<Sqnr> total(disturbances.size(), Sqnr(criteria_));
  RETURN_IF_ERROR(runner_.MapReduce(
      samples.First(static_cast<size_t>(std::clamp<double>(
          affordable, kMinNoiseSamples, effort.noise_samples))),
      measure, [&](const std::vector<Sqnr>& errors) {
        for (size_t i = 0; i < total.size(); ++i) total[i].Merge(errors[i]);
      }));
  std::vector<double> noise(total.size());
  std::ranges::transform(total, noise.begin(), &Sqnr::RelativeNoise);
  return noise;
}

bool Evaluator::HasSteps() const {
  const Model& model = network_.model();
  return std::max(model.graph.nodes.size(), network_.layers.size()) <=
             kMaxSteps &&
         ConstantBytes(model) <= EffortFor(network_.options).max_model_bytes;
}

absl::StatusOr<const Steps*> Evaluator::InSteps() {
  if (!steps_) {
    ASSIGN_OR_RETURN(const Sample sample, data_.calibration.Load(0));
    RETURN_IF_ERROR(steps_.emplace(network_).MeasureWork(sample));
  }
  return &*steps_;
}

}  // namespace quantd
