#include "engine/methods/balance.h"

#include <algorithm>
#include <cmath>

namespace quantd {
namespace {

// Enough of a reader's outputs to predict its noise.
constexpr int64_t kSampledOutputs = 128;
constexpr float kMostOverMedian = 1.5;
// The gain in dB that channels of one value each would show by chance alone.
constexpr double kChanceGainDb = 20;
// About what adaptive rounding leaves of the weights' noise.
constexpr double kAdaptiveNoise = 0.35;
// A weight makes nearly the same error at neighbouring pixels, which adds up.
constexpr double kNoiseOfAlikePixels = 2;

// A reader's weights by output and input channel, over their taps.
struct Digest {
  explicit Digest(const Linear& linear) : energy(linear.inputs()) {
    const int64_t stride =
        linear.groups > 1
            ? 1
            : std::max<int64_t>(1, linear.outputs / kSampledOutputs);
    for (int64_t output = 0; output < linear.outputs; output += stride) {
      Row& row = rows.emplace_back(linear.FirstInput(output),
                                   std::vector<float>(linear.channels));
      for (int64_t c = 0; c < linear.channels; ++c) {
        for (const float weight : linear.weights->values<float>().subspan(
                 linear.Offset(output, c), linear.taps)) {
          row.largest[c] = std::max(row.largest[c], std::abs(weight));
          energy[row.first_input + c] += static_cast<double>(weight) * weight;
        }
      }
    }
  }

  struct Row {
    int64_t first_input;
    std::vector<float> largest;
  };
  std::vector<Row> rows;
  std::vector<double> energy;
};

class Balancer {
 public:
  explicit Balancer(const BalanceProblem& problem)
      : problem_(problem),
        range_(problem.allowed.size()),
        weight_(problem.allowed.size()) {
    for (const BalancedTensor& tensor : problem.tensors) {
      const float largest = std::ranges::max(tensor.ranges);
      for (size_t c = 0; c < tensor.ranges.size() && largest > 0; ++c) {
        float& share = range_[tensor.factors[c]];
        share = std::max(share, tensor.ranges[c] / largest);
      }
    }
    for (const BalancedReader& reader : problem.readers) {
      const std::vector<int>& factors = problem.tensors[reader.tensor].factors;
      for (const Digest::Row& row : digests_.emplace_back(reader.linear).rows) {
        const float largest = std::ranges::max(row.largest);
        for (size_t c = 0; c < row.largest.size() && largest > 0; ++c) {
          float& share = weight_[factors[row.first_input + c]];
          share = std::max(share, row.largest[c] / largest);
        }
      }
    }
  }

  std::vector<float> Factors(double strength) const {
    std::vector<float> factors(range_.size(), 1);
    double fullest = 0;
    for (size_t i = 0; i < factors.size(); ++i) {
      if (range_[i] == 0) continue;  // Nothing is known of it.
      const double weight = weight_[i] > 0 ? weight_[i] : 1;
      factors[i] = static_cast<float>(std::pow(range_[i], -strength) *
                                      std::pow(weight, 1 - strength));
      fullest = std::max<double>(fullest, factors[i] * range_[i]);
    }
    // A channel far fainter than most others may only have been quiet so far.
    std::vector<float> sorted;
    for (size_t i = 0; i < factors.size(); ++i) {
      if (range_[i] > 0) sorted.push_back(factors[i]);
    }
    if (sorted.empty()) return factors;
    std::ranges::sort(sorted);
    // That holds the most for a transformer's, of which only the loudest
    // shrink.
    const bool has_tokens = std::ranges::all_of(
        problem_.readers,
        [](const BalancedReader& reader) { return reader.linear.is_matrix; });
    const float most = has_tokens ? sorted[sorted.size() / 5]
                                  : kMostOverMedian * sorted[sorted.size() / 2];
    for (size_t i = 0; i < factors.size(); ++i) {
      if (range_[i] == 0) continue;
      factors[i] =
          std::clamp(static_cast<float>(std::min(factors[i], most) / fullest),
                     problem_.allowed[i].low, problem_.allowed[i].high);
    }
    return factors;
  }

  // The sum over the readers of noise over signal.
  double Noise(const std::vector<float>& factors) const {
    double noise = 0;
    for (size_t i = 0; i < digests_.size(); ++i) {
      noise += NoiseIn(problem_.readers[i], digests_[i], factors);
    }
    return noise;
  }

 private:
  double NoiseIn(const BalancedReader& reader, const Digest& digest,
                 const std::vector<float>& by_number) const {
    const BalancedTensor& input = problem_.tensors[reader.tensor];
    const std::vector<double>& power = input.seen->power;
    std::vector<float> factors(power.size());
    double range = 0;
    double signal = 0;
    double gain = 0;  // Of noise on the input.
    for (size_t c = 0; c < power.size(); ++c) {
      factors[c] = by_number[input.factors[c]];
      range = std::max<double>(range, factors[c] * input.ranges[c]);
      signal += digest.energy[c] * power[c];
      gain += digest.energy[c] / factors[c] / factors[c];
    }
    const double step =
        std::ldexp(range, (input.seen->is_signed ? 1 : 0) - reader.input_bits);

    const Encoding& grid = *reader.weights;
    double largest = 0;
    double all_power = 0;
    double weight_noise = 0;
    for (const Digest::Row& row : digest.rows) {
      double row_largest = 0;
      double row_power = 0;
      for (size_t c = 0; c < row.largest.size(); ++c) {
        const double factor = factors[row.first_input + c];
        row_largest = std::max(row_largest, row.largest[c] / factor);
        row_power += factor * factor * power[row.first_input + c];
      }
      weight_noise += row_largest * row_largest * row_power;
      largest = std::max(largest, row_largest);
      all_power += row_power;
    }
    if (!grid.axis) weight_noise = largest * largest * all_power;
    weight_noise *= reader.linear.taps / std::pow(grid.Limit(), 2) *
                    (problem_.rounds_adaptively ? kAdaptiveNoise : 1) *
                    (reader.linear.is_matrix ? 1 : kNoiseOfAlikePixels);
    return signal > 0 ? ((step * step * gain) + weight_noise) / signal : 0;
  }

  const BalanceProblem& problem_;
  std::vector<float> range_;   // r, by factor.
  std::vector<float> weight_;  // w.
  std::vector<Digest> digests_;
};

}  // namespace

Balance ChooseBalance(const BalanceProblem& problem) {
  const Balancer balancer(problem);
  Balance best{std::vector<float>(problem.allowed.size(), 1)};
  int64_t count = 1;
  for (const BalancedTensor& tensor : problem.tensors) {
    count = std::max(count, tensor.seen->count);
  }
  const double unbalanced = balancer.Noise(best.factors);
  for (const double strength : {0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0}) {
    std::vector<float> factors = balancer.Factors(strength);
    const double gain_db =
        (10 * std::log10(unbalanced / balancer.Noise(factors))) -
        (kChanceGainDb / std::sqrt(count));
    if (gain_db > best.gain_db) best = {std::move(factors), gain_db};
  }
  return best;
}

}  // namespace quantd
