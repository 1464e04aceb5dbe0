#include "engine/onnx/tiny_model.h"

#include <onnx/defs/parser.h>

#include "absl/log/check.h"

namespace quantd {

ModelFiles TinyModel() {
  onnx::ModelProto model;
  CHECK(
      onnx::OnnxParser::Parse(model, R"(<ir_version: 8, opset_import: ["": 17]>
      tiny (float[1] x) => (float[1] y) { y = Relu(x) })")
          .IsOK());
  return {.onnx = SharedBytes(model.SerializeAsString())};
}

}  // namespace quantd
