#ifndef QUANTD_ENGINE_PLAN_CHOOSE_SCALES_H_
#define QUANTD_ENGINE_PLAN_CHOOSE_SCALES_H_

#include <string>

#include "engine/network/network.h"
#include "engine/plan/calibrate.h"

namespace quantd {

// By tensor: a range that a method has chosen, in place of the calibrated one.
using Ranges = absl::flat_hash_map<std::string, Bounds>;

// Finishes an annotated plan: gives every grid its scales and zero point.
void ChooseScales(const Network& network, const StatisticsByTensor& statistics,
                  const Ranges& ranges, Plan& plan);

// Gives one of a layer's weight grids its scales. `input` is the grid of the
// first activation that the layer reads, or null if it computes in float.
void ChooseWeightScales(const Network& network, const Layer& layer,
                        size_t which, const Encoding* input, Encoding& grid);

}  // namespace quantd

#endif  // QUANTD_ENGINE_PLAN_CHOOSE_SCALES_H_
