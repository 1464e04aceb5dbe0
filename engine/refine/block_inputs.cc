#include "engine/refine/block_inputs.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <vector>

#include "absl/status/status_macros.h"
#include "engine/quantize/grids.h"

namespace quantd {
namespace {

constexpr size_t kSamples = 8;
// Of the noise that the weights make: 0.4 dB.
constexpr double kMostAddedNoise = 0.1;

// Sums of squares for each input of a matrix.
struct InputPowers {
  void Add(const Tensor& rows, int64_t block_size) {
    const int64_t width = rows.shape().back();
    powers.resize(width);
    for (int64_t row = 0; row < rows.size(); row += width) {
      for (int64_t first = 0; first < width; first += block_size) {
        const auto block = rows.values<float>().subspan(
            row + first, std::min(block_size, width - first));
        const auto [low, high] = std::ranges::minmax(block);
        const double step = std::max(-low, high) / 127.0;
        for (size_t i = 0; i < block.size() && std::isnormal(step); ++i) {
          powers[first + i].signal += std::pow(block[i], 2);
          powers[first + i].noise +=
              std::pow(block[i] - (step * std::nearbyint(block[i] / step)), 2);
        }
      }
    }
  }

  InputPowers& operator+=(const InputPowers& other) {
    powers.resize(std::max(powers.size(), other.powers.size()));
    for (size_t i = 0; i < other.powers.size(); ++i) {
      powers[i].signal += other.powers[i].signal;
      powers[i].noise += other.powers[i].noise;
    }
    return *this;
  }

  struct Power {
    double signal = 0;
    double noise = 0;
  };
  std::vector<Power> powers;
};

// Takes the errors of different inputs to be unrelated.
bool IsHarmed(const Tensor& weights, const v1::TensorPlan& grid,
              const InputPowers& input) {
  if (input.powers.empty()) return false;
  const Tensor rounded =
      DequantizeWeights(QuantizeWeights(weights, grid), grid);
  const float* exact = weights.values<float>().data();
  const float* near = rounded.values<float>().data();
  double from_weights = 0;
  double from_input = 0;
  for (int64_t row = 0; row < weights.shape()[0]; ++row) {
    for (int64_t column = 0; column < weights.shape()[1];
         ++column, ++exact, ++near) {
      const InputPowers::Power& power =
          input.powers[grid.axis() == 0 ? column : row];
      from_weights += power.signal * (*near - *exact) * (*near - *exact);
      from_input += power.noise * *near * *near;
    }
  }
  return from_input > kMostAddedNoise * from_weights;
}

}  // namespace

absl::StatusOr<bool> SpareBlockInputs(const Subject& subject,
                                      const v1::Plan& plan,
                                      const SampleSet& samples,
                                      Vetoes& vetoes) {
  const Network& network = subject.network;
  std::vector<size_t> layers;
  std::multimap<std::string, size_t> readers;  // By input, places in `layers`.
  for (size_t i = 0; i < network.layers.size(); ++i) {
    const v1::LayerPlan& decided = plan.layers(i);
    if (!network.layers[i].IsDense() || decided.weights().empty() ||
        !HasPackedBlocks(decided.weights(0)))
      continue;
    readers.emplace(network.layers[i].node->inputs[0], layers.size());
    layers.push_back(i);
  }
  if (layers.empty()) return false;

  std::vector<InputPowers> total(layers.size());
  RETURN_IF_ERROR(subject.runner.MapReduce(
      samples.First(kSamples),
      [&](const Sample& sample) -> absl::StatusOr<std::vector<InputPowers>> {
        std::vector<InputPowers> seen(layers.size());
        const auto observe = [&](const std::string& name, const Value& value) {
          for (auto [reader, end] = readers.equal_range(name); reader != end;
               ++reader) {
            seen[reader->second].Add(
                value.Plain(),
                plan.layers(layers[reader->second]).weights(0).block_size());
          }
          return absl::OkStatus();
        };
        RETURN_IF_ERROR(subject.executor.Run(sample.inputs, observe).status());
        return seen;
      },
      [&](const std::vector<InputPowers>& seen) {
        for (size_t i = 0; i < total.size(); ++i) total[i] += seen[i];
      }));

  std::vector<char> harmed(layers.size());
  RETURN_IF_ERROR(subject.runner.ForEachIndex(layers.size(), [&](size_t i) {
    const v1::TensorPlan& grid = plan.layers(layers[i]).weights(0);
    harmed[i] =
        IsHarmed(*network.index.Constant(grid.name()), grid, total[i]) ? 1 : 0;
    return absl::OkStatus();
  }));
  for (size_t i = 0; i < layers.size(); ++i) {
    if (harmed[i] == 0) continue;
    Veto& veto = vetoes[network.layers[layers[i]].node->name];
    veto.reason += veto.reason.empty() ? "" : ", and ";
    veto.reason +=
        "its input has outliers, so the kernel may not round that either";
    veto.spares_input = true;
  }
  return std::ranges::count(harmed, 1) > 0;
}

}  // namespace quantd
