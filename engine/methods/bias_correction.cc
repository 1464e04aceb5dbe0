#include "engine/methods/bias_correction.h"

#include <numeric>

namespace quantd {

std::vector<double> Centre(const Matrix& patches,
                           std::span<const float> row_weights) {
  std::vector<double> mean(patches.columns);
  for (int64_t row = 0; row < patches.rows; ++row) {
    const float* values = patches.row(row);
#pragma omp simd
    for (int64_t i = 0; i < patches.columns; ++i) {
      mean[i] += row_weights[row] * values[i];
    }
  }
  const double total = std::reduce(row_weights.begin(), row_weights.end(), 0.0);
  for (double& sum : mean) sum /= total;
  for (int64_t row = 0; row < patches.rows; ++row) {
    float* values = patches.row(row);
#pragma omp simd
    for (int64_t i = 0; i < patches.columns; ++i) {
      values[i] -= static_cast<float>(mean[i]);
    }
  }
  return mean;
}

std::vector<float> CorrectBias(const Linear& linear,
                               std::span<const float> bias,
                               const Tensor& rounded,
                               std::span<const double> float_mean,
                               std::span<const double> quantized_mean) {
  const float* before = linear.weights->values<float>().data();
  const float* after = rounded.values<float>().data();
  std::vector<float> corrected(linear.outputs);
  for (int64_t output = 0; output < linear.outputs; ++output) {
    double sum = bias.empty() ? 0 : bias[output];
    int64_t column = linear.FirstInput(output) * linear.taps;
    for (int64_t channel = 0; channel < linear.channels; ++channel) {
      const int64_t first = linear.Offset(output, channel);
      for (int64_t i = first; i < first + linear.taps; ++i, ++column) {
        sum += (before[i] * float_mean[column]) -
               (after[i] * quantized_mean[column]);
      }
    }
    corrected[output] = static_cast<float>(sum);
  }
  return corrected;
}

}  // namespace quantd
