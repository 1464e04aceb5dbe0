#ifndef QUANTD_ENGINE_EVALUATE_OUTPUT_PROBE_H_
#define QUANTD_ENGINE_EVALUATE_OUTPUT_PROBE_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/evaluate/layer_analysis.h"
#include "engine/evaluate/output_tally.h"
#include "engine/runtime/stock_model.h"

namespace quantd {

// How the outputs of a quantized model compare with the float model's.
struct Outcome {
  // What `others` other samples would reach at the least, two standard errors
  // below `sqnr_db`.
  double CautiousSqnrDb(size_t others) const;

  double sqnr_db = kSqnrLimitDb;  // Of the worst output.
  std::vector<OutputTally> tallies;
  size_t samples = 0;
  // Of that output's noise in one sample: its variance over its squared mean.
  double spread = 0;
};

// Tries plans on some samples in quantd's executor, against the float model's
// outputs.
class OutputProbe {
 public:
  // Takes as many samples as it has room to keep the outputs of, but no fewer
  // than `least`: for the others it runs the float model in every trial. The
  // subject must outlive the probe.
  static absl::StatusOr<OutputProbe> Record(const Subject& subject,
                                            const SampleSet& samples,
                                            size_t least);

  size_t size() const { return samples_.size(); }

  // `model` is the subject's, or that with refined weights.
  absl::StatusOr<Outcome> Try(const Model& model, const v1::Plan& plan) const;

 private:
  OutputProbe(const Subject& subject, SampleSet samples)
      : subject_(&subject),
        samples_(std::move(samples)),
        class_axes_(FindClassAxes(subject.network.model())) {}

  const Subject* subject_;
  SampleSet samples_;
  std::vector<ClassAxis> class_axes_;
  std::vector<Outputs> expected_;  // Of the first samples.
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_EVALUATE_OUTPUT_PROBE_H_
