// Bias correction: with x and z the mean patches of the float and the quantized
// model, and V the rounded weights, the bias b + W x - V z gives each output
// channel the mean that it has in the float model.
#ifndef QUANTD_ENGINE_METHODS_BIAS_CORRECTION_H_
#define QUANTD_ENGINE_METHODS_BIAS_CORRECTION_H_

#include <span>
#include <vector>

#include "engine/graph/linear.h"
#include "engine/runtime/sgemm.h"

namespace quantd {

// Subtracts each column's mean, which the bias will answer for, and returns it.
std::vector<double> Centre(const Matrix& patches,
                           std::span<const float> row_weights);

// `bias` may be empty.
std::vector<float> CorrectBias(const Linear& linear,
                               std::span<const float> bias,
                               const Tensor& rounded,
                               std::span<const double> float_mean,
                               std::span<const double> quantized_mean);

}  // namespace quantd

#endif  // QUANTD_ENGINE_METHODS_BIAS_CORRECTION_H_
