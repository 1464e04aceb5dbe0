#ifndef QUANTD_ENGINE_EVALUATE_OUTPUT_PROBE_H_
#define QUANTD_ENGINE_EVALUATE_OUTPUT_PROBE_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/evaluate/layer_analysis.h"
#include "engine/runtime/stock_model.h"

namespace quantd {

// How the outputs of a quantized model compare with the float model's.
struct Outcome {
  // What `others` other samples would reach at the least, two standard errors
  // below `sqnr_db`.
  double CautiousSqnrDb(size_t others) const;

  double sqnr_db = kSqnrLimitDb;  // Of the worst output.
  // Points of top-1 accuracy lost, or without labels of answers changed.
  double drop = 0;
  size_t samples = 0;
  // Of that output's noise in one sample: its variance over its squared mean.
  double spread = 0;
};

// Tries plans on some samples in quantd's executor, against the float model's
// outputs, which it keeps.
class OutputProbe {
 public:
  // Takes fewer samples if their outputs are very large. The subject must
  // outlive the probe.
  static absl::StatusOr<OutputProbe> Record(const Subject& subject,
                                            const SampleSet& samples);

  // `model` is the subject's, or that with refined weights.
  absl::StatusOr<Outcome> Try(const Model& model, const v1::Plan& plan) const;

 private:
  struct Result {
    Outputs outputs;
    std::vector<int64_t> labels;
  };

  OutputProbe(const Subject& subject, SampleSet samples)
      : subject_(&subject), samples_(std::move(samples)) {}

  // `take` gets each sample's result, in order.
  absl::Status Run(const Executor& executor, const SampleSet& samples,
                   const std::function<void(const Result&)>& take) const;

  const Subject* subject_;
  SampleSet samples_;
  std::vector<Result> expected_;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_EVALUATE_OUTPUT_PROBE_H_
