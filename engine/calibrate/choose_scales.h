#ifndef QUANTD_ENGINE_CALIBRATE_CHOOSE_SCALES_H_
#define QUANTD_ENGINE_CALIBRATE_CHOOSE_SCALES_H_

#include <span>

#include "engine/calibrate/calibrate.h"
#include "engine/quantize/layers.h"
#include "quantd/v1/options.pb.h"
#include "quantd/v1/plan.pb.h"

namespace quantd {

// Finishes an annotated plan: gives every grid its scales and zero point.
void ChooseScales(const GraphIndex& index, std::span<const Layer> layers,
                  const StatisticsByTensor& statistics, v1::CalibrateMode mode,
                  v1::Plan& plan);

}  // namespace quantd

#endif  // QUANTD_ENGINE_CALIBRATE_CHOOSE_SCALES_H_
