// The weights that a layout's parts multiply by, or look rows up in.
#ifndef QUANTD_ENGINE_LANGUAGE_MATRICES_H_
#define QUANTD_ENGINE_LANGUAGE_MATRICES_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/encoding/block_weights.h"
#include "engine/graph/graph_index.h"
#include "engine/language/layout.h"
#include "engine/runtime/sgemm.h"

namespace quantd {

// A node that reads a matrix.
struct MatrixUse {
  size_t part;
  std::string node;
  std::string op;
  DType type;  // That it computes in.
};

// One matrix, however many files, branches and transposes hold it. The rows of
// a table are its outputs.
struct WeightMatrix {
  int64_t outputs() const { return stored.shape()[by_output ? 0 : 1]; }
  int64_t inputs() const { return stored.shape()[by_output ? 1 : 0]; }
  // As float32 [count, inputs].
  Tensor Outputs(int64_t first, int64_t count) const;
  // result += rows * the matrix. It widens only a little at a time.
  void AddProductOf(const Matrix& rows, const Matrix& result) const;
  // result += rows * the matrix transposed.
  void AddBackProductOf(const Matrix& rows, const Matrix& result) const;
  // How many files hold it.
  int64_t CountCopies() const;

  Tensor stored;                // As in the source, in any float type.
  bool by_output;               // Whether that is [outputs, inputs].
  std::vector<MatrixUse> uses;  // The first one names it.
};

// In the order of first use, along the usual route first. Those that are too
// small to gain are left out.
std::vector<WeightMatrix> FindMatrices(const Layout& layout);

// For each matrix. One without a value stays float.
using Formats = std::vector<std::optional<BlockFormat>>;
using Fitted = std::vector<std::optional<BlockWeights>>;

// The constant that a value is, through Identity, Cast and Transpose.
struct ConstantView {
  const Tensor* tensor = nullptr;  // Null if it is none.
  bool is_transposed = false;
  DType type = DType::kUnknown;  // Of the value.
};
ConstantView ViewOfConstant(const GraphIndex& index, const std::string& value);

}  // namespace quantd

#endif  // QUANTD_ENGINE_LANGUAGE_MATRICES_H_
