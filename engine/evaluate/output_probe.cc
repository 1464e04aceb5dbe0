#include "engine/evaluate/output_probe.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "engine/quantize/realize.h"

namespace quantd {

absl::StatusOr<OutputProbe> OutputProbe::Record(const Subject& subject,
                                                SampleSet samples) {
  OutputProbe probe(subject, std::move(samples));
  ASSIGN_OR_RETURN(probe.expected_, probe.RunAll(subject.executor));
  return probe;
}

absl::StatusOr<std::vector<Outputs>> OutputProbe::RunAll(
    const Executor& executor) const {
  std::vector<Outputs> all;
  RETURN_IF_ERROR(subject_->runner.MapReduce(
      samples_,
      [&](const Sample& sample) -> absl::StatusOr<Outputs> {
        ASSIGN_OR_RETURN(const std::vector<Value> values,
                         executor.Run(sample.inputs));
        Outputs outputs;
        for (const Value& value : values) {
          ASSIGN_OR_RETURN(outputs.emplace_back(), TensorsIn(value));
        }
        return outputs;
      },
      [&](const Outputs& outputs) { all.push_back(outputs); }));
  return all;
}

absl::StatusOr<double> OutputProbe::WorstSqnrDb(const v1::Plan& plan) const {
  ASSIGN_OR_RETURN(const Model realized,
                   Realize(subject_->network.model(), PlanIndex(plan)));
  ASSIGN_OR_RETURN(const std::vector<Outputs> actual,
                   RunAll(Executor(realized)));
  double worst = kSqnrLimitDb;
  for (size_t output = 0; output < realized.graph.outputs.size(); ++output) {
    Difference total;
    for (size_t sample = 0; sample < actual.size(); ++sample) {
      total += Compare(expected_[sample][output], actual[sample][output]);
    }
    worst = std::min(worst, total.SqnrDb());
  }
  return worst;
}

}  // namespace quantd
