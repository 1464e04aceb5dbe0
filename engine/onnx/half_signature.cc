#include "engine/onnx/half_signature.h"

#include <algorithm>
#include <set>
#include <string>

#include "engine/graph/operators.h"
#include "onnx/defs/schema.h"

namespace quantd {

std::optional<HalfSignature> HalfSignatureOf(const Node& node, int64_t opset) {
  // They count, or place things, in their floats. Or they draw at random.
  static const auto& exact = *new OperatorSet(
      "AffineGrid Bernoulli CastLike CumSum DFT Dropout GridSample Multinomial "
      "OneHot RoiAlign STFT TopK");
  const onnx::OpSchema* schema =
      onnx::OpSchemaRegistry::Schema(node.op, static_cast<int>(opset));
  if (!schema || !node.domain.empty() || !node.subgraphs.empty() ||
      exact.Has(node)) {
    return std::nullopt;
  }
  const auto takes_half = [](const onnx::OpSchema::FormalParameter& formal) {
    return std::ranges::any_of(formal.GetTypes(), [](const std::string* type) {
      return *type == "tensor(float16)";
    });
  };
  HalfSignature signature;
  std::set<std::string> variables;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    // The last may be variadic.
    const auto& formal =
        schema->inputs()[std::min(i, schema->inputs().size() - 1)];
    signature.inputs.push_back(takes_half(formal));
    if (signature.inputs.back()) variables.insert(formal.GetTypeStr());
  }
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    const auto& formal =
        schema->outputs()[std::min(i, schema->outputs().size() - 1)];
    signature.outputs.push_back(takes_half(formal));
    // Else an attribute sets the type. Newer DQs take that of their scales.
    if (signature.outputs.back() && !variables.contains(formal.GetTypeStr()) &&
        !node.Is("Cast") && !node.Is("DequantizeLinear")) {
      return std::nullopt;
    }
  }
  if (variables.empty()) return std::nullopt;
  return signature;
}

}  // namespace quantd
