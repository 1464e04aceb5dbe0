#include "engine/plan/choose_scales.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "engine/encoding/encoding.h"
#include "engine/encoding/ranges.h"
#include "engine/plan/outline.h"
#include "engine/runtime/scans.h"

namespace quantd {
namespace {

// A channel's own extreme rests on few values, so it gets at least this much
// room above what was seen.
constexpr float kChannelHeadroom = 2;
// Levelling costs a Mul, so some channel has to gain at least 3 bits.
constexpr float kWorthwhileFactor = 1.0F / 8;
constexpr float kSmallestFactor = 1.0F / (1 << 16);

// Room above the extremes of a tensor whose largest values matter most.
constexpr float kLogitHeadroom = 1.25F;

// Floats lose nothing by room. An NPU's 16-bit sums have only 12 or 13 good
// bits.
constexpr float kFloat8Headroom = 2;
constexpr float kWideHeadroom = 1.25F;

using Names = absl::flat_hash_set<std::string>;

// The values that reach an exponential through float operators alone. It makes
// their rare largest elements the whole signal, so they must not be clipped.
Names FindLogits(std::span<const Layer> layers, const Plan& plan) {
  Names logits;
  for (const Layer& layer : std::views::reverse(layers)) {
    const Node& node = *layer.node;
    const bool passes_logits_on =
        logits.contains(layer.output()) && layer.role != Role::kProduct &&
        (!plan[layer].IsInteger() || plan.target().rounds_everything);
    if (passes_logits_on || node.Is("Softmax") || node.Is("LogSoftmax") ||
        node.Is("Exp")) {
      logits.insert(node.inputs.begin(), node.inputs.end());
    }
  }
  return logits;
}

// Powers of two that bring the channels to about one range, or none.
std::vector<float> LevellingFactors(const Statistics& statistics) {
  std::vector<float> factors;
  for (const Bounds& channel : statistics.channel_extremes()) {
    const float share = kChannelHeadroom *
                        std::max(-channel.low, channel.high) /
                        statistics.magnitude();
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

// Half the width of a range around zero.
float ThresholdFor(const Scheme& scheme, const Statistics& seen) {
  float threshold = 0;
  if (scheme.calibrate_mode == v1::CALIBRATE_MODE_MSE) {
    threshold = MseThreshold(seen, 1 << (scheme.input_bits - 1));
  } else if (scheme.calibrate_mode == v1::CALIBRATE_MODE_PERCENTILE) {
    threshold = PercentileThreshold(seen, scheme.percentile / 100);
  } else if (scheme.calibrate_mode == v1::CALIBRATE_MODE_KL_DIVERGENCE) {
    threshold = KlThreshold(seen);
  }
  // A percentile of a tensor that is nearly all zeros says nothing.
  return threshold > 0 ? threshold : seen.magnitude();
}

Bounds RangeFor(const Scheme& scheme, const Statistics& seen) {
  Bounds range = {0, 0};
  if (scheme.calibrate_mode == v1::CALIBRATE_MODE_MSE) {
    range = MseRange(seen, (1 << scheme.input_bits) - 1);
  } else if (scheme.calibrate_mode == v1::CALIBRATE_MODE_PERCENTILE) {
    range = PercentileRange(seen, scheme.percentile / 100);
  } else if (scheme.calibrate_mode == v1::CALIBRATE_MODE_KL_DIVERGENCE) {
    const float threshold = KlThreshold(seen);
    range = {std::max(seen.extremes().low, -threshold),
             std::min(seen.extremes().high, threshold)};
  }
  return range.low < 0 || range.high > 0 ? range : seen.extremes();
}

class Chooser {
 public:
  Chooser(const Network& network, const StatisticsByTensor& statistics,
          const Ranges& ranges, Plan& plan)
      : network_(network),
        statistics_(statistics),
        ranges_(ranges),
        plan_(plan),
        schemes_(ActivationSchemes(network.layers, plan)),
        logits_(FindLogits(network.layers, plan)) {
    for (const auto& [id, choice] : plan.layers) {
      read_.insert(choice.inputs.begin(), choice.inputs.end());
    }
  }

  // Layers must come in running order.
  void Choose(const Layer& layer) {
    LayerChoice& choice = plan_[layer];
    for (const std::string& input : choice.inputs) {
      if (plan_.activations.at(input).scales.empty()) Fit(input, kUnlimited);
    }
    const Encoding* input = plan_.InputOf(choice);
    for (size_t i = 0; i < choice.weights.size(); ++i) {
      ChooseWeightScales(network_, layer, i, input, choice.weights[i]);
    }
    for (const std::string& output : choice.outputs) {
      if (layer.role == Role::kMovement) {
        plan_.activations.at(output) = {*input, output};
      } else if (const auto range = FixedRange(layer)) {
        Grid& grid = plan_.activations.at(output);
        grid.scales = {
            std::ldexp(range->high - range->low, -BitWidth(grid.type))};
        grid.zero_point = static_cast<int>(-range->low / grid.scales[0]);
      } else if (!layer.constants.empty() &&
                 Has(*layer.node, Trait::kMovesElements)) {
        // The whole table is stored on the grid of the rows that it gives.
        const Extremes table = FindExtremes(
            network_.index.Constant(layer.node->inputs[0])->values<float>());
        Grid& grid = plan_.activations.at(output);
        grid.Fit({table.low, table.high}, kUnlimited);
      } else if (!CanLevel(layer) || !Level(layer, choice)) {
        Fit(output, layer.activation
                        ? *MatchClamp(network_.index, *layer.activation)
                        : kUnlimited);
      }
    }
  }

 private:
  std::optional<Bounds> FixedRange(const Layer& layer) const {
    const auto fixed_range = network_.target().fixed_range;
    return fixed_range ? fixed_range(*layer.node) : std::nullopt;
  }

  void Fit(const std::string& tensor, Bounds limits) {
    Grid& grid = plan_.activations.at(tensor);
    Scheme scheme = *schemes_.at(tensor);
    const bool chooses_widths = network_.target().Has(Rung::kWideActivations);
    if (chooses_widths) scheme.input_bits = BitWidth(grid.type);
    Bounds range;
    if (scheme.calibrate_mode == v1::CALIBRATE_MODE_MSE &&
        (grid.IsFloat8() || (chooses_widths && scheme.input_bits > 8))) {
      const Bounds seen = statistics_.at(tensor).extremes();
      const float room = grid.IsFloat8() ? kFloat8Headroom : kWideHeadroom;
      range = {seen.low * room, seen.high * room};
    } else if (const auto chosen = ranges_.find(tensor);
               chosen != ranges_.end()) {
      range = chosen->second;
    } else if (scheme.calibrate_mode == v1::CALIBRATE_MODE_GLOBAL_SCALE) {
      range.high = static_cast<float>(scheme.global_scale);
      range.low = -range.high;
    } else if (const Statistics& seen = statistics_.at(tensor);
               scheme.calibrate_mode == v1::CALIBRATE_MODE_MSE &&
               logits_.contains(tensor)) {
      range = {seen.extremes().low * kLogitHeadroom,
               seen.extremes().high * kLogitHeadroom};
    } else {
      range = scheme.symmetric ? Bounds{0, ThresholdFor(scheme, seen)}
                               : RangeFor(scheme, seen);
    }
    if (scheme.symmetric) {
      grid.FitSymmetric(std::max(-range.low, range.high));
    } else {
      grid.Fit(
          {std::max(range.low, limits.low), std::min(range.high, limits.high)},
          limits);
    }
  }

  // Levelling sets a range by extremes, so it is not for who asks for another.
  bool CanLevel(const Layer& layer) const {
    const Scheme& scheme = layer.scheme;
    return !network_.target().rounds_everything &&
           !read_.contains(layer.output()) && scheme.per_channel &&
           !scheme.symmetric &&
           (scheme.calibrate_mode == v1::CALIBRATE_MODE_MSE ||
            scheme.calibrate_mode == v1::CALIBRATE_MODE_MINMAX);
  }

  // A convolution must round its output even if only float layers read it.
  // There, channels of very different ranges can each have their own step.
  bool Level(const Layer& layer, LayerChoice& choice) {
    const Statistics& seen = statistics_.at(layer.output());
    const std::vector<float> factors = LevellingFactors(seen);
    if (factors.empty()) return false;
    Bounds range = kEmptyBounds;
    const std::vector<Bounds> channels = seen.channel_extremes();
    for (size_t c = 0; c < factors.size(); ++c) {
      const Bounds channel = channels[c];
      const float room = factors[c] < 1 ? kChannelHeadroom / factors[c] : 1;
      range = {std::min(range.low, channel.low * room),
               std::max(range.high, channel.high * room)};
      choice.weights[0].scales[c] /= factors[c];
    }
    choice.output_channel_factors = factors;
    plan_.activations.at(layer.output()).Fit(range, kUnlimited);
    return true;
  }

  const Network& network_;
  const StatisticsByTensor& statistics_;
  const Ranges& ranges_;
  Plan& plan_;
  const absl::flat_hash_map<std::string, const Scheme*> schemes_;
  const Names logits_;
  Names read_;  // By an integer layer.
};

}  // namespace

void ChooseScales(const Network& network, const StatisticsByTensor& statistics,
                  const Ranges& ranges, Plan& plan) {
  Chooser chooser(network, statistics, ranges, plan);
  for (const Layer& layer : network.layers) chooser.Choose(layer);
}

void ChooseWeightScales(const Network& network, const Layer& layer,
                        size_t which, const Encoding* input, Encoding& grid) {
  const WeightInput& weights = layer.weights[which];
  const Tensor* bias = network.index.Constant(layer.Bias(), DType::kFloat32);
  std::vector<float> biases =
      bias ? bias->ToVector<float>() : std::vector<float>();
  Accumulation sums{weights.channel_axis, biases, input, layer.scheme.sum_bits};
  // Such a kernel sums each byte of its input apart. But any layer may come to
  // read 16 bits, and its bias is then counted in their steps.
  Encoding bytes;
  if (input && network.target().Has(Rung::kWideActivations)) {
    bytes.SpanBits(DType::kUint8, 8);
    bytes.Fit(input->Ends(), kUnlimited);
    for (float& value : biases) value *= 256;
    sums = {weights.channel_axis, biases, &bytes, 32};
  }
  FitWeightGrid(
      *network.index.Constant(layer.node->inputs[weights.position]),
      grid.has_multipliers ? v1::WEIGHT_SCALE_FIT : layer.scheme.weight_scale,
      input ? &sums : nullptr, grid);
}

}  // namespace quantd
