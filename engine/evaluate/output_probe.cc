#include "engine/evaluate/output_probe.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/status/status_macros.h"
#include "engine/quantize/realize.h"

namespace quantd {
namespace {

constexpr size_t kMaxKeptBytes = 16 << 20;
// The size of the outputs is judged by so many samples, which are always kept.
constexpr size_t kFirstSamples = 4;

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

Outcome Summarize(std::vector<OutputTally> tallies, size_t samples) {
  Outcome outcome{.samples = samples};
  for (const OutputTally& tally : tallies) {
    const Difference& sums = tally.difference;
    if (sums.SqnrDb() >= outcome.sqnr_db) continue;
    outcome.sqnr_db = sums.SqnrDb();
    outcome.spread =
        sums.noise > 0
            ? (samples * tally.squared_noise / sums.noise / sums.noise) - 1
            : 0;
  }
  outcome.tallies = std::move(tallies);
  return outcome;
}

}  // namespace

double Outcome::CautiousSqnrDb(size_t others) const {
  const double variance =
      std::max(0.0, spread) * ((1.0 / samples) + (1.0 / others));
  return sqnr_db - (10 * std::log10(1 + (2 * std::sqrt(variance))));
}

absl::StatusOr<OutputProbe> OutputProbe::Record(const Subject& subject,
                                                const SampleSet& samples,
                                                size_t least) {
  OutputProbe probe(subject, samples);
  size_t bytes = 1;
  const auto record = [&](const SampleSet& some) {
    return subject.runner.MapReduce(
        some,
        [&](const Sample& sample) {
          return OutputsOf(subject.executor, sample);
        },
        [&](const Outputs& outputs) {
          probe.expected_.push_back(outputs);
          for (const std::vector<Tensor>& output : outputs) {
            for (const Tensor& tensor : output) bytes += tensor.bytes().size();
          }
        });
  };
  RETURN_IF_ERROR(record(samples.First(kFirstSamples)));
  const size_t kept =
      kFirstSamples * std::max<size_t>(1, kMaxKeptBytes / bytes);
  RETURN_IF_ERROR(record(samples.First(kept).After(kFirstSamples)));
  probe.samples_ = samples.First(std::max(kept, least));
  return probe;
}

absl::StatusOr<Outcome> OutputProbe::Try(const Model& model,
                                         const v1::Plan& plan) const {
  const v1::Plan runnable = ForExecutor(plan);
  ASSIGN_OR_RETURN(const Model realized, Realize(model, PlanIndex(runnable)));
  const Executor executor(realized);
  std::vector<OutputTally> tallies(model.graph.outputs.size());
  const auto add = [&](const Outputs& expected, const Outputs& actual,
                       std::span<const int64_t> labels) {
    for (size_t i = 0; i < tallies.size(); ++i) {
      tallies[i] +=
          OutputTally::Of(expected[i], actual[i], labels, class_axes_[i]);
    }
  };
  struct Result {
    Outputs actual;
    std::vector<int64_t> labels;
    Outputs expected;  // Unless they were kept.
  };
  size_t done = 0;
  for (const bool kept : {true, false}) {
    RETURN_IF_ERROR(subject_->runner.MapReduce(
        kept ? samples_.First(expected_.size())
             : samples_.After(expected_.size()),
        [&](const Sample& sample) -> absl::StatusOr<Result> {
          Result result{.labels = sample.labels};
          ASSIGN_OR_RETURN(result.actual, OutputsOf(executor, sample));
          if (!kept) {
            ASSIGN_OR_RETURN(result.expected,
                             OutputsOf(subject_->executor, sample));
          }
          return result;
        },
        [&](const Result& result) {
          add(kept ? expected_[done++] : result.expected, result.actual,
              result.labels);
        }));
  }
  return Summarize(std::move(tallies), samples_.size());
}

}  // namespace quantd
