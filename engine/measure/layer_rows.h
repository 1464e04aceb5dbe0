#ifndef QUANTD_ENGINE_MEASURE_LAYER_ROWS_H_
#define QUANTD_ENGINE_MEASURE_LAYER_ROWS_H_

#include <cstddef>
#include <vector>

#include "engine/network/network.h"
#include "engine/plan/plan.h"
#include "quantd/v1/report.pb.h"

namespace quantd {

struct LayerRow {
  const Layer* layer;
  v1::LayerReport report;
};

// What the plan says of each layer that is worth a row, with no figures yet.
std::vector<LayerRow> DescribeLayers(const Network& network, const Plan& plan);

}  // namespace quantd

#endif  // QUANTD_ENGINE_MEASURE_LAYER_ROWS_H_
