// Every rescaling is one formula, with an arithmetic shift:
//
//   (x * multiplier + addend - [ties go away from zero and x < 0]) >> shift
//
// ONNX shifts no signed type and its Div truncates, so the dividend is first
// lifted by a multiple of the divisor until it is not negative.
#include "engine/lower/integer/rescale.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>
#include <string>
#include <utility>

#include "absl/numeric/int128.h"
#include "engine/base/invalid.h"

namespace quantd {
namespace {

using Wide = absl::int128;

constexpr int64_t kInt64Max = std::numeric_limits<int64_t>::max();
// A float32 has this many digits, and so has a multiplier without its zeros.
constexpr int kMultiplierBits = std::numeric_limits<float>::digits;

struct Step {
  Wide divisor() const { return Wide(1) << shift; }
  Wide operator()(int64_t x) const {
    return ((Wide(x) * multiplier) + addend - (away && x < 0 ? 1 : 0)) >> shift;
  }

  int64_t multiplier = 1;
  Wide addend = 0;
  bool away = false;
  int shift = 0;
  int64_t reach = 0;  // The largest magnitude of x.
  int64_t lift = 0;   // In units of the divisor.
};

Step StepFor(float ratio, int64_t reach, RoundingRules rules) {
  const FixedPoint fixed = ToFixedPoint(ratio);
  // Cancelling twos changes no result, and leaves more room for x.
  const int twos =
      std::min(std::countr_zero(static_cast<uint32_t>(fixed.multiplier)),
               31 - fixed.shift);
  Step step{.multiplier = fixed.multiplier >> twos,
            .shift = 31 - fixed.shift - twos,
            .reach = reach};
  // Past this, all shifts give the same: no digit of the product is left.
  step.shift = std::min<int>(
      step.shift, std::bit_width(static_cast<uint64_t>(reach)) +
                      std::bit_width(static_cast<uint64_t>(step.multiplier)) +
                      1);
  const bool is_shift = step.multiplier == 1;
  if (!is_shift || rules.round_for_shift) step.addend = step.divisor() / 2;
  step.away = rules.ties_away_from_zero && !is_shift && step.shift > 0;
  return step;
}

// The largest number that the formula meets.
Wide Peak(const std::vector<Step>& steps) {
  Wide peak = 0;
  for (const Step& step : steps) {
    peak = std::max(peak, (Wide(step.reach) * step.multiplier) + step.addend +
                              (step.divisor() * (step.lift + 1)));
  }
  return peak;
}

// Emits the parts of the formula, for a step in each channel.
class Formula {
 public:
  Formula(Emitter& emitter, const Integers& x) : emitter_(emitter), x_(x) {}

  std::string Evaluate(const std::string& value,
                       const std::vector<Step>& steps) const {
    std::string result = Apply("Mul", value, steps, &Step::multiplier);
    result = Apply("Add", result, steps, [](const Step& step) {
      return step.addend + (step.divisor() * step.lift);
    });
    if (x_.range.low < 0 && std::ranges::any_of(steps, &Step::away)) {
      const std::string negative = emitter_.Cast(
          emitter_.Emit("Less", {x_.name, emitter_.Numbers(x_.type, {0})}),
          x_.type);
      result = emitter_.Emit(
          "Sub", {result, Apply("Mul", negative, steps, &Step::away)});
    }
    result = Apply("Div", result, steps, &Step::divisor);
    return Apply("Sub", result, steps, &Step::lift);
  }

  // For a product beyond 64 bits. With x = high * 2^k + low, the first k bits
  // of the shift apply to low's share alone. `steps` become what is left to do.
  std::string MultiplyInHalves(std::vector<Step>& steps) const {
    std::vector<Step> first = steps;
    for (size_t c = 0; c < steps.size(); ++c) {
      first[c].shift = std::min(steps[c].shift, kMultiplierBits);
      first[c].addend %= first[c].divisor();
      first[c].lift = 1;
      Step& rest = steps[c];
      rest = {.addend = rest.addend >> first[c].shift,
              .shift = rest.shift - first[c].shift,
              .reach = static_cast<int64_t>(first[c](rest.reach)) + 1,
              .lift = rest.lift};
    }
    const std::string divisors =
        emitter_.Numbers(x_.type, Each(first, &Step::divisor), x_.channels);
    const std::string low = emitter_.Emit("Mod", {x_.name, divisors});
    const std::string high =
        emitter_.Emit("Div", {emitter_.Emit("Sub", {x_.name, low}), divisors});
    return emitter_.Emit("Add", {Apply("Mul", high, first, &Step::multiplier),
                                 Evaluate(low, first)});
  }

 private:
  template <typename Part>
  static std::vector<int64_t> Each(const std::vector<Step>& steps, Part part) {
    std::vector<int64_t> numbers;
    numbers.reserve(steps.size());
    for (const Step& step : steps) {
      numbers.push_back(static_cast<int64_t>(std::invoke(part, step)));
    }
    return numbers;
  }

  template <typename Part>
  std::string Apply(const std::string& op, const std::string& value,
                    const std::vector<Step>& steps, Part part) const {
    return emitter_.Apply(op, value, x_.type, Each(steps, part), x_.channels);
  }

  Emitter& emitter_;
  const Integers& x_;
};

}  // namespace

FixedPoint ToFixedPoint(float ratio) {
  int shift = 0;
  const float fraction = std::frexp(ratio, &shift);
  return {static_cast<int32_t>(std::ldexp(fraction, 31)), shift};
}

absl::StatusOr<Integers> Rescale(Emitter& emitter, Integers x, float scale,
                                 Interval limits, RoundingRules rules) {
  const auto limit = static_cast<uint64_t>(limits.magnitude());
  const int64_t magnitude = x.range.magnitude();
  std::vector<Step> steps;
  std::vector<Interval> reaches;
  for (const float from : x.scales) {
    float ratio = from / scale;
    if (!std::isfinite(ratio) || ratio <= 0) {
      return Invalid("cannot rescale from ", from, " to ", scale,
                     ": the ratio must be finite and positive");
    }
    // From here on, all but zero saturates.
    ratio = std::min(ratio, static_cast<float>(std::bit_ceil(limit + 1)));
    // What is bound to saturate is clamped first, if it could leave int32.
    const int64_t reach =
        static_cast<double>(magnitude) * ratio < INT32_MAX - 1
            ? magnitude
            : static_cast<int64_t>(static_cast<double>(limit) / ratio) + 1;
    steps.push_back(StepFor(ratio, reach, rules));
    reaches.push_back(Interval::Within(reach));
  }
  x = Clamp(emitter, std::move(x), reaches);

  Interval range;
  for (Step& step : steps) {
    const auto end = [&](int64_t of_x) {
      return static_cast<int64_t>(
          step(std::clamp(of_x, -step.reach, step.reach)));
    };
    range = {std::min(range.low, end(x.range.low)),
             std::max(range.high, end(x.range.high))};
    // A quotient that is negative even so is wrong, but is clamped anyway.
    if (x.range.low < 0 && step.shift > 0) {
      step.lift = -std::max(limits.low, end(x.range.low));
    }
  }
  if (std::ranges::any_of(steps, [](const Step& step) {
        return step.multiplier != 1 || step.shift != 0;
      })) {
    x = emitter.Cast(std::move(x),
                     Peak(steps) > INT32_MAX ? DType::kInt64 : DType::kInt32);
    const Formula formula(emitter, x);
    const std::string value =
        Peak(steps) > kInt64Max ? formula.MultiplyInHalves(steps) : x.name;
    if (Peak(steps) > kInt64Max) {
      return Invalid("its sums are too large to rescale in 64 bits");
    }
    x.name = formula.Evaluate(value, steps);
  }
  x = {x.name, x.type, range, {scale}};
  if (x.type == DType::kInt64) x = emitter.Cast(std::move(x), DType::kInt32);
  return Clamp(emitter, std::move(x), {limits});
}

Integers Clamp(Emitter& emitter, Integers x,
               const std::vector<Interval>& limits) {
  std::vector<int64_t> lows;
  std::vector<int64_t> highs;
  for (const auto [low, high] : limits) {
    lows.push_back(std::clamp(x.range.low, low, high));
    highs.push_back(std::clamp(x.range.high, low, high));
  }
  const bool raises = std::ranges::max(lows) > x.range.low;
  const bool lowers = std::ranges::min(highs) < x.range.high;
  if (!raises && !lowers) return x;

  const Interval range{std::ranges::min(lows), std::ranges::max(highs)};
  const bool by_channel = std::ranges::max(lows) != range.low ||
                          std::ranges::min(highs) != range.high;
  // ONNX Runtime has no int16 Clip, Min or Max.
  const DType type = Widened(x.type, range);
  x = emitter.Cast(std::move(x), type == DType::kInt16 ? DType::kInt32 : type);
  x.range = range;
  const std::string low = emitter.Numbers(x.type, lows, x.channels);
  const std::string high = emitter.Numbers(x.type, highs, x.channels);
  if (x.type == DType::kInt64) {
    // In ONNX Runtime 1.24 those three are wrong for some values past 32 bits.
    const auto bound = [&](const char* beyond, const std::string& limit) {
      x.name = emitter.Emit(
          "Where", {emitter.Emit(beyond, {x.name, limit}), limit, x.name});
    };
    if (raises) bound("Less", low);
    if (lowers) bound("Greater", high);
  } else if (by_channel) {
    if (raises) x.name = emitter.Emit("Max", {x.name, low});
    if (lowers) x.name = emitter.Emit("Min", {x.name, high});
  } else {
    x.name = emitter.Emit("Clip", {x.name, low, high});
  }
  return x;
}

}  // namespace quantd
