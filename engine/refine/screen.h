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

// Uses a few of the samples. The executor must watch the plan's activations
// and the products' outputs.
absl::StatusOr<OwnErrors> MeasureOwnErrors(const Executor& float_executor,
                                           const Model& model,
                                           std::span<const Layer> layers,
                                           const v1::Plan& plan,
                                           const SampleSet& samples,
                                           const SampleRunner& runner);

// Vetoes the layers that integer arithmetic would ruin.
void VetoRuinedLayers(std::span<const Layer> layers, const OwnErrors& errors,
                      Vetoes& vetoes);

}  // namespace quantd

#endif  // QUANTD_ENGINE_REFINE_SCREEN_H_
