#include "engine/calibrate/choose_scales.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "engine/calibrate/mse_range.h"
#include "engine/quantize/grids.h"

namespace quantd {
namespace {

constexpr Bounds kUnlimited = {kEmptyBounds.high, kEmptyBounds.low};

// A channel's own extreme rests on few values, so it gets at least this much
// room above what was seen.
constexpr float kChannelHeadroom = 2;
// Levelling costs a Mul, so some channel has to gain at least 3 bits.
constexpr float kWorthwhileFactor = 1.0F / 8;
constexpr float kSmallestFactor = 1.0F / (1 << 16);

// Room above the extremes of a tensor whose largest values matter most.
constexpr float kLogitHeadroom = 1.25F;

using Names = absl::flat_hash_set<std::string>;

// The values that reach an exponential through float operators alone. It makes
// their rare largest elements the whole signal, so they must not be clipped.
Names FindLogits(std::span<const Layer> layers, const v1::Plan& plan) {
  Names logits;
  for (size_t i = layers.size(); i-- > 0;) {
    const Node& node = *layers[i].node;
    const bool passes_logits_on =
        logits.contains(layers[i].output()) &&
        layers[i].role != Role::kProduct &&
        plan.layers(i).precision() != v1::PRECISION_INTEGER;
    if (passes_logits_on || node.Is("Softmax") || node.Is("LogSoftmax") ||
        node.Is("Exp")) {
      logits.insert(node.inputs.begin(), node.inputs.end());
    }
  }
  return logits;
}

// Powers of two that bring the channels to about one range, or none.
std::vector<float> LevellingFactors(const Statistics& statistics) {
  const auto magnitude = [](Bounds bounds) {
    return std::max(-bounds.low, bounds.high);
  };
  std::vector<float> factors;
  for (const Bounds& channel : statistics.channel_extremes()) {
    const float share = kChannelHeadroom * magnitude(channel) /
                        magnitude(statistics.extremes());
    factors.push_back(share == 0
                          ? 1
                          : std::clamp(std::exp2(std::ceil(std::log2(share))),
                                       kSmallestFactor, 1.0F));
  }
  if (!factors.empty() && std::ranges::min(factors) > kWorthwhileFactor) {
    factors.clear();
  }
  return factors;
}

class Chooser {
 public:
  Chooser(const GraphIndex& index, const StatisticsByTensor& statistics,
          v1::CalibrateMode mode, Names logits, v1::Plan& plan)
      : index_(index),
        statistics_(statistics),
        mode_(mode),
        logits_(std::move(logits)) {
    for (v1::TensorPlan& grid : *plan.mutable_activations()) {
      grids_[grid.name()] = &grid;
    }
  }

  // Layers must come in running order.
  void Choose(const Layer& layer, bool read_as_integers, v1::LayerPlan& plan) {
    if (plan.precision() != v1::PRECISION_INTEGER) {
      for (v1::TensorPlan& grid : *plan.mutable_weights()) {
        FitWeightGrid(*index_.Constant(grid.name()), nullptr, grid);
      }
      return;
    }
    for (const std::string& input : layer.Inputs()) {
      if (grids_.at(input)->scales().empty()) Fit(input, kUnlimited);
    }
    const v1::TensorPlan& input = *grids_.at(layer.Inputs()[0]);
    for (v1::TensorPlan& grid : *plan.mutable_weights()) {
      const Tensor* bias = index_.Constant(layer.Bias());
      const Accumulation accumulation{
          bias ? bias->values<float>() : std::span<const float>(),
          input.scales(0)};
      FitWeightGrid(*index_.Constant(grid.name()), &accumulation, grid);
    }
    if (layer.role == Role::kMovement) {
      for (const std::string& output : layer.node->outputs) {
        if (output.empty()) continue;
        *grids_.at(output) = input;
        grids_.at(output)->set_name(output);
      }
    } else if (layer.GivesIntegers() &&
               (read_as_integers || !Level(layer, plan))) {
      Fit(layer.output(), layer.activation
                              ? *MatchClamp(index_, *layer.activation)
                              : kUnlimited);
    }
  }

 private:
  void Fit(const std::string& tensor, Bounds limits) {
    v1::TensorPlan& grid = *grids_.at(tensor);
    const Statistics& seen = statistics_.at(tensor);
    Bounds range = seen.extremes();
    if (mode_ == v1::CALIBRATE_MODE_MSE) {
      range = logits_.contains(tensor)
                  ? Bounds{std::max(range.low * kLogitHeadroom, limits.low),
                           std::min(range.high * kLogitHeadroom, limits.high)}
                  : MseRange(seen, grid.max() - grid.min());
    }
    FitGrid(range, limits, grid);
  }

  // A convolution must round its output even if only float layers read it.
  // There, channels of very different ranges can each have their own step.
  bool Level(const Layer& layer, v1::LayerPlan& plan) {
    const Statistics& seen = statistics_.at(layer.output());
    const std::vector<float> factors = LevellingFactors(seen);
    if (factors.empty()) return false;
    Bounds range = kEmptyBounds;
    for (size_t c = 0; c < factors.size(); ++c) {
      const Bounds channel = seen.channel_extremes()[c];
      const float room = factors[c] < 1 ? kChannelHeadroom / factors[c] : 1;
      range = {std::min(range.low, channel.low * room),
               std::max(range.high, channel.high * room)};
      (*plan.mutable_weights(0)->mutable_scales())[c] /= factors[c];
      plan.add_output_channel_factors(factors[c]);
    }
    FitGrid(range, kUnlimited, *grids_.at(layer.output()));
    return true;
  }

  const GraphIndex& index_;
  const StatisticsByTensor& statistics_;
  const v1::CalibrateMode mode_;
  const Names logits_;
  absl::flat_hash_map<std::string, v1::TensorPlan*> grids_;
};

}  // namespace

void ChooseScales(const GraphIndex& index, std::span<const Layer> layers,
                  const StatisticsByTensor& statistics, v1::CalibrateMode mode,
                  v1::Plan& plan) {
  Names read_as_integers;
  for (size_t i = 0; i < layers.size(); ++i) {
    if (plan.layers(i).precision() != v1::PRECISION_INTEGER) continue;
    for (const std::string& input : layers[i].Inputs()) {
      read_as_integers.insert(input);
    }
  }
  Chooser chooser(index, statistics, mode, FindLogits(layers, plan), plan);
  for (size_t i = 0; i < layers.size(); ++i) {
    chooser.Choose(layers[i], read_as_integers.contains(layers[i].output()),
                   *plan.mutable_layers(i));
  }
}

}  // namespace quantd
