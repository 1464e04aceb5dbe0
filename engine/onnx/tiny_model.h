#ifndef QUANTD_ENGINE_ONNX_TINY_MODEL_H_
#define QUANTD_ENGINE_ONNX_TINY_MODEL_H_

#include "engine/base/model_files.h"

namespace quantd {

// A valid ONNX model of one node.
ModelFiles TinyModel();

}  // namespace quantd

#endif  // QUANTD_ENGINE_ONNX_TINY_MODEL_H_
