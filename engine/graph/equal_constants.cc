#include "engine/graph/equal_constants.h"

#include <algorithm>
#include <tuple>
#include <vector>

namespace quantd {
namespace {

constexpr int64_t kMinElements = 1024;
constexpr int64_t kSampledElements = 32;
// Keeps the search linear, whatever the weights.
constexpr size_t kMaxAlike = 8;

// Equal for a matrix and its transpose: the sizes in order, and the start of
// the diagonal.
using Fingerprint = std::tuple<DType, Shape, std::string>;

Fingerprint FingerprintOf(const Tensor& tensor) {
  Shape sizes = tensor.shape();
  std::ranges::sort(sizes);
  const bool is_matrix = tensor.rank() == 2;
  const size_t width = BitWidth(tensor.type()) / 8;
  const int64_t stride = is_matrix ? tensor.shape()[1] + 1 : 1;
  std::string elements;
  for (int64_t i = 0;
       i < std::min(kSampledElements, is_matrix ? sizes[0] : tensor.size());
       ++i) {
    elements += tensor.bytes().substr(i * stride * width, width);
  }
  return {tensor.type(), std::move(sizes), std::move(elements)};
}

template <typename T>
bool AreTransposes(std::span<const T> left, std::span<const T> right,
                   int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      if (left[(row * columns) + column] != right[(column * rows) + row]) {
        return false;
      }
    }
  }
  return true;
}

bool IsTransposeOf(const Tensor& left, const Tensor& right) {
  const int64_t rows = left.shape()[0];
  const int64_t columns = left.shape()[1];
  if (left.rank() != 2 || right.shape() != Shape{columns, rows}) return false;
  return BitWidth(left.type()) == 8
             ? AreTransposes(left.values<uint8_t>(), right.values<uint8_t>(),
                             rows, columns)
             : AreTransposes(left.values<uint32_t>(), right.values<uint32_t>(),
                             rows, columns);
}

}  // namespace

std::map<std::string, Original> FindCopies(const Model& model) {
  std::map<std::string, const Tensor*> large;
  for (const auto& [name, tensor] : model.constants) {
    const int bits = BitWidth(tensor.type());
    if (tensor.rank() >= 2 && tensor.size() >= kMinElements &&
        (bits == 8 || bits == 32)) {
      large[name] = &tensor;
    }
  }
  std::map<std::string, Original> copies;
  std::map<Fingerprint, std::vector<std::string>> originals;
  for (const auto& [name, tensor] : large) {
    std::vector<std::string>& alike = originals[FingerprintOf(*tensor)];
    for (const std::string& other : alike) {
      const Tensor& original = *large[other];
      const bool is_equal = original.shape() == tensor->shape() &&
                            original.bytes() == tensor->bytes();
      if (is_equal || IsTransposeOf(original, *tensor)) {
        copies[name] = {other, !is_equal};
        break;
      }
    }
    if (!copies.contains(name) && alike.size() < kMaxAlike) {
      alike.push_back(name);
    }
  }
  return copies;
}

}  // namespace quantd
