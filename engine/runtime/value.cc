#include "engine/runtime/value.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/log/check.h"

namespace quantd {
namespace {

template <typename T>
void TransposeMatrices(const Tensor& source, int64_t rows, int64_t columns,
                       Tensor& target) {
  constexpr int64_t kTile = 16;  // Keeps both sides of a tile in cache.
  for (int64_t start = 0; start < source.size(); start += rows * columns) {
    const T* from = &source.values<T>()[start];
    T* to = &target.mutable_values<T>()[start];
    for (int64_t tile = 0; tile < rows; tile += kTile) {
      const int64_t end = std::min(tile + kTile, rows);
      for (int64_t column = 0; column < columns; ++column) {
        for (int64_t row = tile; row < end; ++row) {
          to[(column * rows) + row] = from[(row * columns) + column];
        }
      }
    }
  }
}

// Transposes each sample, seen as a matrix of `rows` rows.
Tensor Transposed(const Tensor& source, int64_t rows, Shape shape) {
  if (source.size() == 0) return source.Reshaped(std::move(shape));
  const int64_t columns = source.size() / source.shape()[0] / rows;
  if (rows == 1 || columns == 1) return source.Reshaped(std::move(shape));
  Tensor target = Tensor::Allocate(source.type(), std::move(shape));
  if (BitWidth(source.type()) == 8) {
    TransposeMatrices<uint8_t>(source, rows, columns, target);
  } else {
    CHECK_EQ(BitWidth(source.type()), 32);
    TransposeMatrices<uint32_t>(source, rows, columns, target);
  }
  return target;
}

}  // namespace

Tensor TransposedMatrix(const Tensor& matrix) {
  const int64_t rows = matrix.shape()[0];
  const int64_t columns = matrix.shape()[1];
  return Transposed(matrix.Reshaped({1, rows, columns}), rows, {columns, rows});
}

Shape Value::shape() const {
  Shape shape = tensor.shape();
  if (channels_last) {
    std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
  }
  return shape;
}

Tensor Value::Plain() const {
  if (!channels_last) return tensor;
  const Shape plain = shape();
  return Transposed(tensor, AxisView(plain, 1).inner, plain);
}

Tensor Value::ChannelsLast() const {
  if (channels_last) return tensor;
  Shape shape = tensor.shape();
  std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  return Transposed(tensor, tensor.shape()[1], std::move(shape));
}

}  // namespace quantd
