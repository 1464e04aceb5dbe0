#include "engine/encoding/block_weights.h"

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "engine/graph/tensor_cast.h"

namespace quantd {
namespace {

constexpr int kMiddleOfByte = 128;

uint8_t* RowOf(const Tensor& bytes, int64_t output) {
  return static_cast<uint8_t*>(bytes.data()) +
         (output * (bytes.bytes().size() / bytes.shape()[0]));
}

void SetNibble(uint8_t* row, int64_t index, int value) {
  row[index / 2] |= value << (index % 2 * 4);
}

int Nibble(const uint8_t* row, int64_t index) {
  return (row[index / 2] >> (index % 2 * 4)) & 0xF;
}

void Unpack(const uint8_t* packed, std::span<uint8_t> nibbles) {
  const size_t count = nibbles.size() / 2;
#pragma omp simd
  for (size_t i = 0; i < count; ++i) {
    nibbles[2 * i] = packed[i] & 0xF;
    nibbles[(2 * i) + 1] = packed[i] >> 4;
  }
}

}  // namespace

uint64_t BlockFormat::Bytes(int64_t outputs, int64_t inputs) const {
  return ElementCount(ShapeOfCodes(outputs, inputs)) +
         (2 * ElementCount(ShapeOfScales(outputs, inputs))) +
         ElementCount(ShapeOfZeroPoints(outputs, inputs));
}

BlockWeights BlockWeights::Allocate(BlockFormat format, int64_t outputs,
                                    Tensor input_factors) {
  const int64_t inputs = input_factors.size();
  return {
      format,
      Tensor::Zeros(format.ShapeOfCodes(outputs, inputs), DType::kUint8),
      Tensor::Zeros(format.ShapeOfScales(outputs, inputs), DType::kFloat16),
      Tensor::Zeros(format.ShapeOfZeroPoints(outputs, inputs), DType::kUint8),
      std::move(input_factors)};
}

bool BlockWeights::has_factors() const {
  return std::ranges::any_of(input_factors.values<_Float16>(),
                             [](_Float16 factor) { return factor != 1; });
}

bool BlockWeights::Fits(int64_t outputs, int64_t inputs) const {
  const auto is = [](const Tensor& tensor, DType type, const Shape& shape) {
    return tensor.type() == type && tensor.shape() == shape;
  };
  return is(codes, DType::kUint8, format.ShapeOfCodes(outputs, inputs)) &&
         is(scales, DType::kFloat16, format.ShapeOfScales(outputs, inputs)) &&
         is(zero_points, DType::kUint8,
            format.ShapeOfZeroPoints(outputs, inputs)) &&
         is(input_factors, DType::kFloat16, {inputs});
}

void BlockWeights::SetBlock(int64_t output, int64_t block,
                            std::span<const uint8_t> integers, float scale,
                            int zero_point) const {
  uint8_t* to = RowOf(codes, output) + (block * codes.shape()[2]);
  for (size_t i = 0; i < integers.size(); i += 8 / format.bits) {
    *to++ =
        format.bits == 4 ? integers[i] | (integers[i + 1] << 4) : integers[i];
  }
  reinterpret_cast<_Float16*>(RowOf(scales, output))[block] =
      static_cast<_Float16>(scale);
  if (format.has_zero_points()) {
    SetNibble(RowOf(zero_points, output), block, zero_point);
  }
}

Tensor BlockWeights::Dequantize(int64_t first, int64_t count) const {
  const Tensor wide_scales = *Cast(scales.Rows(first, count), DType::kFloat32);
  const Tensor wide_factors = *Cast(input_factors, DType::kFloat32);
  const float* scale = wide_scales.values<float>().data();
  const float* factors = wide_factors.values<float>().data();
  const int64_t width = inputs();
  const int64_t size = format.block_size;
  std::vector<uint8_t> unpacked(format.BlocksIn(width) * size);
  Tensor result = Tensor::Allocate(DType::kFloat32, {count, width});
  float* to = result.mutable_values<float>().data();
  for (int64_t output = first; output < first + count; ++output, to += width) {
    const uint8_t* row = RowOf(codes, output);
    if (format.bits == 4) Unpack(std::exchange(row, unpacked.data()), unpacked);
    for (int64_t start = 0; start < width; start += size) {
      const int zero = format.has_zero_points()
                           ? Nibble(RowOf(zero_points, output), start / size)
                           : kMiddleOfByte;
      const float step = *scale++;
      const int64_t end = std::min(width, start + size);
#pragma omp simd
      for (int64_t k = start; k < end; ++k) {
        to[k] = static_cast<float>(row[k] - zero) * step * factors[k];
      }
    }
  }
  return result;
}

}  // namespace quantd
