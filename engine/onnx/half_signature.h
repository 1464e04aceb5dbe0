#ifndef QUANTD_ENGINE_ONNX_HALF_SIGNATURE_H_
#define QUANTD_ENGINE_ONNX_HALF_SIGNATURE_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "engine/graph/model.h"

namespace quantd {

// For each input and output of a node, whether ONNX allows float16 there.
struct HalfSignature {
  std::vector<bool> inputs;
  std::vector<bool> outputs;
};

// Nothing if giving the node float16 inputs would not make it compute in that.
std::optional<HalfSignature> HalfSignatureOf(const Node& node, int64_t opset);

}  // namespace quantd

#endif  // QUANTD_ENGINE_ONNX_HALF_SIGNATURE_H_
