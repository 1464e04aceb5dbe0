#include "engine/evaluate/output_probe.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/status/status_macros.h"
#include "engine/evaluate/hits.h"
#include "engine/quantize/realize.h"

namespace quantd {
namespace {

constexpr size_t kMaxKeptBytes = 16 << 20;
constexpr size_t kMinSamples = 4;

// One output over all samples.
struct Tally {
  void Add(std::span<const Tensor> expected, std::span<const Tensor> actual,
           std::span<const int64_t> labels) {
    const Difference one = Compare(expected, actual);
    difference += one;
    squared_noise += one.noise * one.noise;
    hits += CountHits(labels, expected, actual);
  }

  Difference difference;
  double squared_noise = 0;
  Hits hits;
};

Outcome Summarize(const std::vector<Tally>& tallies, size_t samples) {
  Outcome outcome{.samples = samples};
  for (const Tally& tally : tallies) {
    const Difference& sums = tally.difference;
    if (sums.rows > 0) {
      outcome.drop = std::max(outcome.drop,
                              100 - (100.0 * sums.agreeing_rows / sums.rows));
    }
    if (sums.SqnrDb() >= outcome.sqnr_db) continue;
    outcome.sqnr_db = sums.SqnrDb();
    outcome.spread =
        sums.noise > 0
            ? (samples * tally.squared_noise / sums.noise / sums.noise) - 1
            : 0;
  }
  const Hits& hits =
      std::ranges::max_element(tallies, {}, [](const Tally& tally) {
        return tally.hits.by_original;
      })->hits;
  if (hits.by_original > 0) {
    outcome.drop = 100.0 * (hits.by_original - hits.by_delivered) / hits.labels;
  }
  return outcome;
}

}  // namespace

double Outcome::CautiousSqnrDb(size_t others) const {
  const double variance =
      std::max(0.0, spread) * ((1.0 / samples) + (1.0 / others));
  return sqnr_db - (10 * std::log10(1 + (2 * std::sqrt(variance))));
}

absl::StatusOr<OutputProbe> OutputProbe::Record(const Subject& subject,
                                                const SampleSet& samples) {
  OutputProbe probe(subject, samples);
  size_t bytes = 1;
  const auto keep = [&](const Result& result) {
    probe.expected_.push_back(result);
    for (const std::vector<Tensor>& output : result.outputs) {
      for (const Tensor& tensor : output) bytes += tensor.bytes().size();
    }
  };
  RETURN_IF_ERROR(
      probe.Run(subject.executor, samples.First(kMinSamples), keep));
  probe.samples_ =
      samples.First(kMinSamples * std::max<size_t>(1, kMaxKeptBytes / bytes));
  RETURN_IF_ERROR(
      probe.Run(subject.executor, probe.samples_.After(kMinSamples), keep));
  return probe;
}

absl::Status OutputProbe::Run(
    const Executor& executor, const SampleSet& samples,
    const std::function<void(const Result&)>& take) const {
  return subject_->runner.MapReduce(
      samples,
      [&](const Sample& sample) -> absl::StatusOr<Result> {
        ASSIGN_OR_RETURN(const std::vector<Value> values,
                         executor.Run(sample.inputs));
        Result result{.labels = sample.labels};
        for (const Value& value : values) {
          ASSIGN_OR_RETURN(result.outputs.emplace_back(), TensorsIn(value));
        }
        return result;
      },
      take);
}

absl::StatusOr<Outcome> OutputProbe::Try(const Model& model,
                                         const v1::Plan& plan) const {
  const v1::Plan runnable = ForExecutor(plan);
  ASSIGN_OR_RETURN(const Model realized, Realize(model, PlanIndex(runnable)));
  std::vector<Tally> tallies(model.graph.outputs.size());
  auto expected = expected_.begin();
  RETURN_IF_ERROR(Run(Executor(realized), samples_, [&](const Result& actual) {
    for (size_t i = 0; i < tallies.size(); ++i) {
      tallies[i].Add(expected->outputs[i], actual.outputs[i], actual.labels);
    }
    ++expected;
  }));
  return Summarize(tallies, samples_.size());
}

}  // namespace quantd
