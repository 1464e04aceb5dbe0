#ifndef QUANTD_ENGINE_METHODS_CHOLESKY_H_
#define QUANTD_ENGINE_METHODS_CHOLESKY_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/data/sample_runner.h"
#include "engine/runtime/sgemm.h"

namespace quantd {

// A positive definite matrix as L L', found panel by panel in oneDNN's
// products. The result does not depend on the threads.
class Cholesky {
 public:
  // Reads the lower triangle of a float32 matrix, and overwrites it.
  static absl::StatusOr<Cholesky> Of(Tensor matrix, int64_t panel,
                                     const SampleRunner& runner);

  int64_t panel() const { return panel_; }
  // What is above the diagonal means nothing.
  Matrix lower() const { return RowsOf(lower_); }

  // Turns each column c into the y for which L y = c.
  void Solve(const Matrix& columns) const;

 private:
  Cholesky(Tensor matrix, int64_t panel)
      : lower_(std::move(matrix)), panel_(panel) {}

  absl::Status FactorizeDiagonal(int64_t first, int64_t size);

  Tensor lower_;
  int64_t panel_;
  std::vector<Tensor> inverses_;  // Of the panels on the diagonal.
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_METHODS_CHOLESKY_H_
