// Predicts what rounding in blocks does to a product, and evens out its input
// channels so that it does less.
#ifndef QUANTD_ENGINE_LANGUAGE_ROUNDING_NOISE_H_
#define QUANTD_ENGINE_LANGUAGE_ROUNDING_NOISE_H_

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "engine/encoding/block_weights.h"

namespace quantd {

// One operand of a product, as far as its rounding goes. Each is weighted so
// that squares add up to the loss at the model's output.
struct Operand {
  Tensor rows;                  // A sample, as float32 [count, channels].
  std::vector<float> energies;  // Each channel's sum of squares.
};

// Rows that stand for many, drawn in proportion to their energies: the place of
// each, and what to multiply it by.
std::vector<std::pair<int64_t, float>> DrawRows(std::span<const float> energies,
                                                int64_t count);

struct ProductSample {
  std::vector<Operand> weights;  // Of each matrix that reads the input.
  Operand input;                 // A table's has no rows.
  // Of each input channel, the energy that its neighbours cannot make up for.
  std::vector<float> exposures;
};

// The loss from rounding one matrix, and from the kernel's rounding of its
// input to 8 bits. The input is multiplied by `factors` first, and the weights
// are divided by them.
double PredictLoss(const ProductSample& product, size_t matrix,
                   BlockFormat format, std::span<const float> factors);

// Those that make the sum of such losses the least.
std::vector<float> ChooseFactors(const ProductSample& product,
                                 BlockFormat format);

// Raises those near 0 to a share of the typical one. A channel that the samples
// left idle may yet be used.
void RaiseIdleChannels(std::span<float> energies);

}  // namespace quantd

#endif  // QUANTD_ENGINE_LANGUAGE_ROUNDING_NOISE_H_
