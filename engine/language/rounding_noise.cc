#include "engine/language/rounding_noise.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "Eigen/Core"
#include "engine/language/matrices.h"
#include "engine/language/row_arrays.h"

namespace quantd {
namespace {

using Channels = Eigen::ArrayXf;

// A block's largest magnitude is smoothed into the norm of this order.
constexpr int kNorm = 8;
constexpr int kIterations = 12;
constexpr float kLargestFactor = 256;
constexpr float kIdleShare = 0.05;

Eigen::Map<const Channels> View(std::span<const float> values) {
  return {values.data(), std::ssize(values)};
}

int64_t CountRows(const Tensor& rows) {
  return rows.rank() == 0 ? 0 : rows.shape()[0];
}

// The variance of the rounding, over the square of the largest magnitude.
float Coarseness(int bits) {
  // With a zero point and a searched range, 15 steps span about 1.6 of it.
  const float step = bits == 4 ? 1.6F / 15 : 1.0F / 127;
  return step * step / 12;
}

// The loss from rounding `rows` times `scales`, against the other operand.
double LossOf(const Tensor& rows, const Channels& scales,
              const Channels& others, BlockFormat format) {
  double loss = 0;
  for (int64_t first = 0; first < scales.size(); first += format.block_size) {
    const int64_t size = std::min(format.block_size, scales.size() - first);
    const auto scale = scales.segment(first, size);
    double peaks = 0;
    for (int64_t row = 0; row < CountRows(rows); ++row) {
      peaks += (RowOf(RowsOf(rows), row).segment(first, size) * scale)
                   .square()
                   .maxCoeff();
    }
    loss += peaks * (others.segment(first, size) / scale.square()).sum();
  }
  return Coarseness(format.bits) * loss;
}

// The same loss has two parts in each channel. One grows with its scale, as it
// widens its block's step. The other shrinks, as the step then matters less.
void AddPulls(const Tensor& rows, const Channels& scales,
              const Channels& others, BlockFormat format, Channels& growing,
              Channels& shrinking) {
  Channels powers;
  for (int64_t first = 0; first < scales.size(); first += format.block_size) {
    const int64_t size = std::min(format.block_size, scales.size() - first);
    const auto scale = scales.segment(first, size);
    const Channels exposed =
        Coarseness(format.bits) * others.segment(first, size) / scale.square();
    Channels peaks = Channels::Zero(size);
    for (int64_t row = 0; row < CountRows(rows); ++row) {
      powers = (RowOf(RowsOf(rows), row).segment(first, size) * scale).square();
      const float largest = powers.maxCoeff();
      if (!(largest > 0)) continue;
      powers = (powers / largest).square().square();
      peaks += powers * (largest / powers.sum());
    }
    growing.segment(first, size) += peaks * exposed.sum();
    shrinking.segment(first, size) += exposed * peaks.sum();
  }
}

Channels Centred(const Channels& factors) {
  return (factors / std::exp(factors.log().mean()))
      .max(1 / kLargestFactor)
      .min(kLargestFactor);
}

}  // namespace

std::vector<std::pair<int64_t, float>> DrawRows(std::span<const float> energies,
                                                int64_t count) {
  const double share =
      std::accumulate(energies.begin(), energies.end(), 0.0) / count;
  std::vector<std::pair<int64_t, float>> drawn;
  double due = 0.5;
  for (int64_t row = 0; row < std::ssize(energies) && share > 0; ++row) {
    due += energies[row] / share;
    const double times = std::floor(due);
    due -= times;
    if (times > 0) {
      drawn.emplace_back(row, std::sqrt(times * share / energies[row]));
    }
  }
  return drawn;
}

double PredictLoss(const ProductSample& product, size_t matrix,
                   BlockFormat format, std::span<const float> factors) {
  const Operand& weights = product.weights[matrix];
  return LossOf(weights.rows, View(factors).inverse(), View(product.exposures),
                format) +
         LossOf(product.input.rows, View(factors), View(weights.energies),
                {8, format.block_size});
}

std::vector<float> ChooseFactors(const ProductSample& product,
                                 BlockFormat format) {
  const auto count = std::ssize(product.exposures);
  std::vector<float> sums(count);
  for (const Operand& weights : product.weights) {
    Eigen::Map<Channels>(sums.data(), count) += View(weights.energies);
  }
  RaiseIdleChannels(sums);
  // The best for normal distributions: both operands get one profile.
  Channels factors =
      Centred(View(sums).pow(0.25F) / View(product.exposures).pow(0.25F));
  for (int i = 0; i < kIterations; ++i) {
    Channels raising = Channels::Zero(count);
    Channels lowering = Channels::Zero(count);
    for (const Operand& weights : product.weights) {
      AddPulls(weights.rows, factors.inverse(), View(product.exposures), format,
               raising, lowering);
    }
    AddPulls(product.input.rows, factors, View(sums), {8, format.block_size},
             lowering, raising);
    const Channels ratios = (raising / lowering).max(0.1F).min(10);
    factors = Centred(
        factors * ratios.isFinite().select(ratios, 1).pow(1.0F / (kNorm + 2)));
  }
  if (!factors.allFinite()) factors.setOnes();
  return {factors.begin(), factors.end()};
}

void RaiseIdleChannels(std::span<float> energies) {
  std::vector<float> used;
  std::ranges::copy_if(energies, std::back_inserter(used),
                       [](float energy) { return energy > 0; });
  const auto middle = used.begin() + (std::ssize(used) / 2);
  std::ranges::nth_element(used, middle);
  const float least = used.empty() ? 1 : kIdleShare * *middle;
  for (float& energy : energies) energy = energy > least ? energy : least;
}

}  // namespace quantd
