#ifndef QUANTD_ENGINE_EVALUATE_LAYER_ROWS_H_
#define QUANTD_ENGINE_EVALUATE_LAYER_ROWS_H_

#include <cstddef>
#include <vector>

#include "engine/quantize/network.h"
#include "quantd/v1/plan.pb.h"
#include "quantd/v1/report.pb.h"

namespace quantd {

struct LayerRow {
  size_t layer;  // Its place in the network and the plan.
  v1::LayerReport report;
};

// What the plan says of each layer that is worth a row, with no figures yet.
std::vector<LayerRow> DescribeLayers(const Network& network,
                                     const v1::Plan& plan);

}  // namespace quantd

#endif  // QUANTD_ENGINE_EVALUATE_LAYER_ROWS_H_
