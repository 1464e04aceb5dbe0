// Tries each integer product alone, on float inputs. Statistics cannot tell
// whether a rounded operand matters, for that depends on the other one; a trial
// catches outlier channels, mixed ranges and flat attention alike.
#ifndef QUANTD_ENGINE_REFINE_SCREEN_H_
#define QUANTD_ENGINE_REFINE_SCREEN_H_

#include <map>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "engine/data/sample_runner.h"
#include "engine/quantize/layers.h"
#include "engine/quantize/partition.h"
#include "engine/runtime/executor.h"

namespace quantd {

// The SQNR of each layer's own output in dB, by the layer's name.
using OwnErrors = std::map<std::string, double>;

class Screen {
 public:
  // Uses a few of the samples. The executor must watch the products' inputs and
  // outputs. The other arguments must outlive the screen.
  Screen(const Executor& float_executor, const GraphIndex& index,
         std::span<const Layer> layers, const SampleSet& samples,
         const SampleRunner& runner);

  // Tries the products to which the plan gives this precision.
  absl::StatusOr<OwnErrors> Try(v1::Precision precision,
                                const v1::Plan& plan) const;

  // Moves each layer that did too badly one step toward float. Returns whether
  // there was one.
  bool VetoRuined(const OwnErrors& errors, const v1::Plan& plan,
                  Vetoes& vetoes) const;

 private:
  const Executor& float_executor_;
  const GraphIndex& index_;
  std::span<const Layer> layers_;
  SampleSet samples_;
  const SampleRunner& runner_;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_REFINE_SCREEN_H_
