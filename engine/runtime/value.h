#ifndef QUANTD_ENGINE_RUNTIME_VALUE_H_
#define QUANTD_ENGINE_RUNTIME_VALUE_H_

#include <memory>

#include "engine/graph/tensor.h"

struct OrtValue;

namespace quantd {

// What flows between kernels: a tensor, a container that only ONNX Runtime
// looks into, or nothing, as for an optional input that is absent.
struct Value {
  bool empty() const { return tensor.type() == DType::kUnknown && !container; }

  // The shape that the model sees, whatever the layout.
  Shape shape() const;
  // The tensor as [N, C, spatial...] and as [N, spatial..., C]. Each copies
  // only if the layout differs. Moving channels needs 1- or 4-byte elements.
  Tensor Plain() const;
  Tensor ChannelsLast() const;

  Tensor tensor;
  // Whether `tensor` has the model's axis 1 at the end. Convolutions hand
  // their results on in this layout.
  bool channels_last = false;
  std::shared_ptr<OrtValue> container;
};

// A matrix of 1- or 4-byte elements, with its axes swapped.
Tensor TransposedMatrix(const Tensor& matrix);

}  // namespace quantd

#endif  // QUANTD_ENGINE_RUNTIME_VALUE_H_
