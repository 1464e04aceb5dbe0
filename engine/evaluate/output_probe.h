#ifndef QUANTD_ENGINE_EVALUATE_OUTPUT_PROBE_H_
#define QUANTD_ENGINE_EVALUATE_OUTPUT_PROBE_H_

#include <vector>

#include "absl/status/statusor.h"
#include "engine/evaluate/layer_analysis.h"
#include "engine/evaluate/stock_model.h"

namespace quantd {

// Tries plans on a few samples in quantd's executor, against the float model's
// outputs, which it keeps.
class OutputProbe {
 public:
  // The subject must outlive the probe.
  static absl::StatusOr<OutputProbe> Record(const Subject& subject,
                                            SampleSet samples);

  absl::StatusOr<double> WorstSqnrDb(const v1::Plan& plan) const;

 private:
  OutputProbe(const Subject& subject, SampleSet samples)
      : subject_(&subject), samples_(std::move(samples)) {}

  absl::StatusOr<std::vector<Outputs>> RunAll(const Executor& executor) const;

  const Subject* subject_;
  SampleSet samples_;
  std::vector<Outputs> expected_;  // By sample.
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_EVALUATE_OUTPUT_PROBE_H_
