#ifndef QUANTD_ENGINE_ONNX_AVERAGE_POOLS_H_
#define QUANTD_ENGINE_ONNX_AVERAGE_POOLS_H_

#include "onnx/onnx_pb.h"

namespace quantd {

// Under ceil_mode, an AveragePool's last window may hang over the padded input.
// With count_include_pad, ONNX Runtime counts that overhang or not, by its
// version, the opset and the number of channels. This writes such pools so that
// none does, as in PyTorch. Every model passes here on its way to a runtime.
void SettleAveragePools(onnx::ModelProto& model);

}  // namespace quantd

#endif  // QUANTD_ENGINE_ONNX_AVERAGE_POOLS_H_
