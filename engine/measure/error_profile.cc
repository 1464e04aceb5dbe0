#include "engine/measure/error_profile.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>

#include "engine/encoding/float8.h"

namespace quantd {
namespace {

constexpr int kBins = 1024;

}  // namespace

ErrorProfile::ErrorProfile(Bounds extremes)
    : width_(std::max(
          (1.0 * std::max(extremes.high, 0.0F) - std::min(extremes.low, 0.0F)) /
              kBins,
          1e-30)),
      zero_(
          static_cast<int>(std::ceil(-std::min(extremes.low, 0.0F) / width_))),
      bins_(kBins + 2) {}

void ErrorProfile::Add(std::span<const float> values,
                       std::span<const float> gradients) {
  const auto scale = static_cast<float>(1 / width_);
  const auto zero = static_cast<float>(zero_);
  // Zeros are many and come at random, so they are sifted out without a branch.
  constexpr size_t kChunk = 1024;
  std::array<uint32_t, kChunk> places{};
  for (size_t first = 0; first < values.size(); first += kChunk) {
    size_t count = 0;
    for (size_t i = first; i < std::min(values.size(), first + kChunk); ++i) {
      places[count] = i;
      count += std::isnormal(values[i] * gradients[i]) ? 1 : 0;
    }
    for (const uint32_t i : std::span(places).first(count)) {
      Bin& bin = bins_[static_cast<int>(
          std::clamp((values[i] * scale) + zero, 0.0F, kBins + 1.0F))];
      const double gradient = gradients[i];

      bin.squares += gradient * gradient;
      bin.sum += gradient;
      bin.moment += gradient * values[i];
    }
  }
}

void ErrorProfile::AddTo(ErrorProfile& total) const {
  ++total.samples_;
  // From each end toward zero. Clipped values all move one way, so their errors
  // may add up before they are squared.
  for (const int direction : {1, -1}) {
    double sum = 0;
    double moment = 0;
    for (int i = direction > 0 ? 0 : kBins + 1;
         direction > 0 ? i < zero_ : i >= zero_; i += direction) {
      sum += bins_[i].sum;
      moment += bins_[i].moment;
      total.bins_[i].joint +=
          std::pow(moment - (sum * (Centre(i) + (direction * width_ / 2))), 2);

      total.bins_[i].squares += bins_[i].squares;
    }
  }
}

double ErrorProfile::Noise(const Encoding& grid) const {
  const double scale = grid.scales[0];
  if (!grid.IsFloat8()) return Noise(grid.Ends(), scale);
  double rounding = 0;
  for (int i = 0; i < std::ssize(bins_); ++i) {
    rounding += bins_[i].squares *
                std::pow(scale * Float8Step(Centre(i) / scale), 2) / 12;
  }
  return Noise(grid.Ends(), 0) + (rounding / std::max(1, samples_));
}

double ErrorProfile::Noise(Bounds ends, double step) const {
  double rounding = 0;
  std::array<double, 2> apart = {0, 0};
  std::array<double, 2> joint = {0, 0};
  for (int i = 0; i < std::ssize(bins_); ++i) {
    const double value = Centre(i);
    const double beyond = std::max(ends.low - value, value - ends.high);
    if (beyond > step / 2) {
      const size_t side = value > 0 ? 1 : 0;
      apart[side] += bins_[i].squares * beyond * beyond;
      if (side == 0 || joint[side] == 0) joint[side] = bins_[i].joint;
    } else {
      // What is under half a step becomes zero.
      rounding +=
          bins_[i].squares * (std::abs(value) + (width_ / 2) < step / 2
                                  ? (value * value) + (width_ * width_ / 12)
                                  : step * step / 12);
    }
  }
  return (rounding + std::max(apart[0], joint[0]) +
          std::max(apart[1], joint[1])) /
         std::max(1, samples_);
}

}  // namespace quantd
