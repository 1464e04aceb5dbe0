#ifndef QUANTD_ENGINE_REPORT_FUSION_H_
#define QUANTD_ENGINE_REPORT_FUSION_H_

#include <span>

#include "engine/graph/model.h"
#include "quantd/v1/report.pb.h"

namespace quantd {

// Says for each quantized row that needs an integer kernel whether one is among
// the nodes that ONNX Runtime runs. Does nothing if there are no nodes.
void ReportFusion(std::span<const Node> optimized, v1::Report& report);

}  // namespace quantd

#endif  // QUANTD_ENGINE_REPORT_FUSION_H_
