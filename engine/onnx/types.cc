#include "engine/onnx/types.h"

#include <exception>

#include "engine/base/invalid.h"
#include "onnx/shape_inference/implementation.h"

namespace quantd {

namespace {

// Under ceil_mode, runtimes drop a pool's last window if it starts in the
// padding. ONNX infers that only from opset 22 on.
class Schemas : public onnx::ISchemaRegistry {
 public:
  const onnx::OpSchema* GetSchema(const std::string& op, int opset,
                                  const std::string& domain) const override {
    const bool is_pool = domain.empty() && (op == "AveragePool" ||
                                            op == "LpPool" || op == "MaxPool");
    return onnx::OpSchemaRegistry::Schema(
        op, is_pool ? std::max(opset, 22) : opset, domain);
  }
};

}  // namespace

ValueType ReadType(const onnx::TypeProto& proto) {
  if (!proto.has_tensor_type()) return {.container = proto.SerializeAsString()};
  ValueType type{static_cast<DType>(proto.tensor_type().elem_type())};
  if (proto.tensor_type().has_shape()) {
    type.shape.emplace();
    for (const auto& axis : proto.tensor_type().shape().dim()) {
      type.shape->push_back(axis.has_dim_value() ? axis.dim_value() : -1);
    }
  }
  return type;
}

onnx::TypeProto TensorType(DType element, std::span<const int64_t> shape) {
  onnx::TypeProto type;
  type.mutable_tensor_type()->set_elem_type(static_cast<int32_t>(element));
  auto& axes = *type.mutable_tensor_type()->mutable_shape();
  for (const int64_t size : shape) axes.add_dim()->set_dim_value(size);
  return type;
}

absl::Status InferTypes(onnx::ModelProto& model) {
  try {
    const Schemas schemas;
    onnx::shape_inference::InferShapes(model, &schemas);
  } catch (const std::exception& error) {
    return Invalid("the model's types are inconsistent: ", error.what());
  }
  return absl::OkStatus();
}

}  // namespace quantd
