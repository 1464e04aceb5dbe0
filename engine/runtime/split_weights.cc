#include "engine/runtime/split_weights.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

namespace quantd {
namespace {

template <typename T>
SplitWeights SplitTyped(const Tensor& weights, int32_t zero_point,
                        int input_axis, int limit) {
  const auto values = weights.values<T>();
  int largest = 1;
  for (const T value : values) {
    largest = std::max(largest, std::abs(value - zero_point));
  }
  const int parts = (largest + limit - 1) / limit;
  if (parts == 1 && zero_point == 0 && weights.type() == DType::kInt8) {
    return {weights};
  }
  Shape shape = weights.shape();
  const int64_t inner = AxisView(shape, input_axis).inner;
  shape[input_axis] *= parts;
  Tensor split = Tensor::Allocate(DType::kInt8, std::move(shape));
  int8_t* target = split.mutable_values<int8_t>().data();
  for (size_t start = 0; start < values.size(); start += inner) {
    for (int64_t i = 0; i < inner; ++i) {
      int rest = values[start + i] - zero_point;
      for (int part = 0; part < parts; ++part) {
        const int piece = std::clamp(rest, -limit, limit);
        target[(start * parts) + (part * inner) + i] =
            static_cast<int8_t>(piece);
        rest -= piece;
      }
    }
  }
  return {split, parts};
}

}  // namespace

SplitWeights Split(const Tensor& weights, int32_t zero_point, int input_axis,
                   int limit) {
  return weights.type() == DType::kInt8
             ? SplitTyped<int8_t>(weights, zero_point, input_axis, limit)
             : SplitTyped<uint8_t>(weights, zero_point, input_axis, limit);
}

Tensor RepeatElements(const Tensor& data, int times) {
  if (times == 1) return data;
  Shape shape = data.shape();
  shape.back() *= times;
  Tensor repeated = Tensor::Allocate(DType::kUint8, std::move(shape));
  uint8_t* target = repeated.mutable_values<uint8_t>().data();
  for (const uint8_t value : data.values<uint8_t>()) {
    target = std::fill_n(target, times, value);
  }
  return repeated;
}

}  // namespace quantd
