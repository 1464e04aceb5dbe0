// Tries each product alone, on float inputs. Statistics cannot tell whether a
// rounded operand matters, for that depends on the other one; a trial catches
// outlier channels, mixed ranges and flat attention alike.
#ifndef QUANTD_ENGINE_REFINE_SCREEN_H_
#define QUANTD_ENGINE_REFINE_SCREEN_H_

#include "absl/status/statusor.h"
#include "engine/data/sample_runner.h"
#include "engine/evaluate/layer_trials.h"
#include "engine/quantize/network.h"

namespace quantd {

class Screen {
 public:
  // Uses a few of the samples. The executor must watch the products' operands
  // and outputs. The other arguments must outlive the screen.
  Screen(const Network& network, const Executor& float_executor,
         const SampleSet& samples, const SampleRunner& runner);

  // Tries the products that have this precision and may fall back, and moves
  // each that did too badly one step toward float. Returns whether any did.
  absl::StatusOr<bool> VetoRuined(v1::Precision precision, const v1::Plan& plan,
                                  Vetoes& vetoes);

  // Of all the trials so far.
  const OwnErrors& errors() const { return errors_; }

 private:
  absl::Status Try(v1::Precision precision, const PlanIndex& plan);

  const Network& network_;
  const Executor& float_executor_;
  SampleSet samples_;
  const SampleRunner& runner_;
  OwnErrors errors_;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_REFINE_SCREEN_H_
