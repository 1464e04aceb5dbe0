#ifndef QUANTD_ENGINE_LANGUAGE_ROUNDING_SWEEP_H_
#define QUANTD_ENGINE_LANGUAGE_ROUNDING_SWEEP_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/data/sample_runner.h"
#include "engine/language/matrices.h"

namespace quantd {

// The least-squares problem of a site. With z the quantized model's input, and
// e the error that the float weights W would leave in the output, it asks for
// the V that make the mean of |(V - W) z - e|^2 the least.
struct NormalEquations {
  // The mean of z^2.
  std::vector<float> Energies() const;

  // The lower triangle of the mean of z z'. If it is a vector, that is only the
  // diagonal, and each weight is rounded on its own.
  Tensor gram;
  // Optional: the mean of z e', as [inputs, outputs].
  Tensor output_errors;
  // In its place: with x the float input, the mean of z (x - z)'.
  Tensor input_errors;
  int64_t rows = 0;  // That the means are taken over.
};

// The share of each channel's energy that is added to it. The fewer the rows,
// the less their correlations can be trusted.
float DampingFor(int64_t channels, int64_t rows);

// Rounds matrices that share the equations, a format and factors. It goes from
// the most active input to the least, and each makes up for the errors so far.
absl::StatusOr<std::vector<BlockWeights>> RoundMatrices(
    std::span<const WeightMatrix* const> matrices,
    const NormalEquations& equations, BlockFormat format, const Tensor& factors,
    const SampleRunner& runner);

}  // namespace quantd

#endif  // QUANTD_ENGINE_LANGUAGE_ROUNDING_SWEEP_H_
