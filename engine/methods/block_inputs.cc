// The fast kernel for packed blocks rounds each block of its input to 8 bits,
// which ruins the neighbours of an outlier. This spares the input of each layer
// where that would add much to the weights' own noise.
#include <algorithm>
#include <cmath>
#include <map>
#include <vector>

#include "absl/status/status_macros.h"
#include "engine/methods/method.h"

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
bool IsHarmed(const Tensor& weights, const Grid& grid,
              const InputPowers& input) {
  if (input.powers.empty()) return false;
  const Tensor rounded = grid.Dequantize(grid.Quantize(weights));
  const float* exact = weights.values<float>().data();
  const float* near = rounded.values<float>().data();
  double from_weights = 0;
  double from_input = 0;
  for (int64_t row = 0; row < weights.shape()[0]; ++row) {
    for (int64_t column = 0; column < weights.shape()[1];
         ++column, ++exact, ++near) {
      const InputPowers::Power& power =
          input.powers[grid.axis == 0 ? column : row];
      from_weights += power.signal * (*near - *exact) * (*near - *exact);
      from_input += power.noise * *near * *near;
    }
  }
  return from_input > kMostAddedNoise * from_weights;
}

}  // namespace

Proposal SpareBlockInputs(Candidate candidate, Evaluator& evaluator) {
  const Network& network = evaluator.network();
  std::vector<const Layer*> layers;
  std::multimap<std::string, size_t> readers;  // By input, places in `layers`.
  for (const Layer& layer : network.layers) {
    const std::vector<Grid>& grids = candidate.plan[layer].weights;
    if (layer.IsDense() && !grids.empty() && grids[0].HasPackedBlocks() &&
        !candidate.plan[layer].float_input) {
      readers.emplace(layer.node->inputs[0], layers.size());
      layers.push_back(&layer);
    }
  }
  if (layers.empty()) return std::nullopt;
  const auto grid_of = [&](size_t i) -> const Grid& {
    return candidate.plan[*layers[i]].weights[0];
  };

  std::vector<InputPowers> total(layers.size());
  RETURN_IF_ERROR(evaluator.runner().MapReduce(
      evaluator.AnySamples().First(kSamples),
      [&](const Sample& sample) -> absl::StatusOr<std::vector<InputPowers>> {
        std::vector<InputPowers> seen(layers.size());
        const auto observe = [&](const std::string& name, const Value& value) {
          for (auto [reader, end] = readers.equal_range(name); reader != end;
               ++reader) {
            seen[reader->second].Add(value.Plain(),
                                     grid_of(reader->second).block_size);
          }
          return absl::OkStatus();
        };
        RETURN_IF_ERROR(
            evaluator.executor().Run(sample.inputs, observe).status());
        return seen;
      },
      [&](const std::vector<InputPowers>& seen) {
        for (size_t i = 0; i < total.size(); ++i) total[i] += seen[i];
      }));

  std::vector<char> harmed(layers.size());
  RETURN_IF_ERROR(evaluator.runner().ForEachIndex(layers.size(), [&](size_t i) {
    const Grid& grid = grid_of(i);
    harmed[i] =
        IsHarmed(*network.index.Constant(grid.name), grid, total[i]) ? 1 : 0;
    return absl::OkStatus();
  }));
  for (size_t i = 0; i < layers.size(); ++i) {
    if (harmed[i] == 0) continue;
    Veto& veto = candidate.vetoes[layers[i]->id()];
    veto.reason += veto.reason.empty() ? "" : ", and ";
    veto.reason +=
        "its input has outliers, so the kernel may not round that either";
    veto.spares_input = true;
  }
  if (std::ranges::count(harmed, 1) == 0) return std::nullopt;
  return candidate;
}

}  // namespace quantd
