#ifndef QUANTD_ENGINE_REFINE_BLOCK_INPUTS_H_
#define QUANTD_ENGINE_REFINE_BLOCK_INPUTS_H_

#include "absl/status/statusor.h"
#include "engine/evaluate/layer_analysis.h"
#include "engine/quantize/partition.h"

namespace quantd {

// The fast kernel for packed blocks rounds each block of its input to 8 bits,
// which ruins the neighbours of an outlier. This spares the input of each layer
// where that would add much to the weights' own noise, and returns whether
// there was one.
absl::StatusOr<bool> SpareBlockInputs(const Subject& subject,
                                      const v1::Plan& plan,
                                      const SampleSet& samples, Vetoes& vetoes);

}  // namespace quantd

#endif  // QUANTD_ENGINE_REFINE_BLOCK_INPUTS_H_
