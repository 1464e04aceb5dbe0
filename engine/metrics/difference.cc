#include "engine/metrics/difference.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "engine/graph/tensor_cast.h"
#include "engine/runtime/scans.h"

namespace quantd {
namespace {

// Masks stand apart from all ordinary values.
constexpr double kOrdinary = -1e3;
constexpr double kAlwaysMasked = -1e8;

template <typename T>
double MaskThreshold(std::span<const T> values) {
  bool has_ordinary = false;
  for (const T value : values) {
    if (value > kMasked && value < kOrdinary) return kAlwaysMasked;
    has_ordinary |= value >= kOrdinary;
  }
  return has_ordinary ? kMasked : kAlwaysMasked;
}

template <typename T>
Difference CompareNumbers(std::span<const T> expected,
                          std::span<const T> actual) {
  const double masked = MaskThreshold(expected);
  Difference sums;
  for (size_t i = 0; i < std::max(expected.size(), actual.size()); ++i) {
    const double wanted = i < expected.size() ? expected[i] : 0;
    const double got = i < actual.size() ? actual[i] : 0;
    if (std::isnan(wanted)) {
      ++sums.undefined;
    } else if ((wanted <= masked && got <= masked) ||
               (std::isinf(wanted) && wanted == got)) {
      continue;
    } else if (!std::isfinite(got - wanted)) {
      ++sums.broken;
    } else {
      ++sums.compared;
      sums.signal += wanted * wanted;
      sums.noise += (got - wanted) * (got - wanted);
      sums.actual_power += got * got;
      sums.max_error = std::max(sums.max_error, std::abs(got - wanted));
    }
  }
  return sums;
}

// The same, but quick where no value is masked or other than finite.
Difference CompareFloats(std::span<const float> expected,
                         std::span<const float> actual) {
  if (expected.size() == actual.size() &&
      FindExtremes(expected).low > kMasked) {
    const Powers powers = SumPowers(expected, actual);
    if (std::isfinite(powers.error)) {
      return {.signal = powers.expected,
              .noise = powers.error,
              .actual_power = powers.actual,
              .max_error = powers.max_error,
              .compared = std::ssize(expected)};
    }
  }
  return CompareNumbers(expected, actual);
}

std::vector<std::string> ElementsOf(const Tensor& tensor) {
  if (tensor.type() == DType::kString) return tensor.Strings();
  std::vector<std::string> elements;
  const size_t width = std::max(1, BitWidth(tensor.type()) / 8);
  for (size_t start = 0; start < tensor.bytes().size(); start += width) {
    elements.emplace_back(tensor.bytes().substr(start, width));
  }
  return elements;
}

Difference CompareExactly(const Tensor& expected, const Tensor& actual) {
  const std::vector<std::string> wanted = ElementsOf(expected);
  const std::vector<std::string> got = ElementsOf(actual);
  Difference sums;
  sums.exact = sums.mismatches = sums.compared =
      std::max(std::ssize(wanted), std::ssize(got));
  for (size_t i = 0; i < std::min(wanted.size(), got.size()); ++i) {
    sums.mismatches -= wanted[i] == got[i] ? 1 : 0;
  }
  sums.signal = sums.actual_power = static_cast<double>(sums.exact);
  sums.noise = static_cast<double>(sums.mismatches);
  const auto left = Cast(expected, DType::kFloat64);
  const auto right = Cast(actual, DType::kFloat64);
  if (left && right) {
    sums.max_error =
        CompareNumbers(left->values<double>(), right->values<double>())
            .max_error;
  }
  return sums;
}

Difference CompareTensors(const Tensor& expected, const Tensor& actual) {
  Difference sums;
  if (IsMeasurement(expected.type()) && IsMeasurement(actual.type())) {
    sums =
        expected.type() == DType::kFloat32 && actual.type() == DType::kFloat32
            ? CompareFloats(expected.values<float>(), actual.values<float>())
            : CompareNumbers(Cast(expected, DType::kFloat64)->values<double>(),
                             Cast(actual, DType::kFloat64)->values<double>());
  } else {
    sums = CompareExactly(expected, actual);
  }
  sums.shape_mismatches = expected.shape() == actual.shape() ? 0 : 1;
  return sums;
}

}  // namespace

Difference& Difference::operator+=(const Difference& other) {
  signal += other.signal;
  noise += other.noise;
  actual_power += other.actual_power;
  max_error = std::max(max_error, other.max_error);
  compared += other.compared;
  undefined += other.undefined;
  broken += other.broken;
  mismatches += other.mismatches;
  shape_mismatches += other.shape_mismatches;
  exact += other.exact;
  return *this;
}

double Difference::SqnrDb() const {
  if (broken > 0 || !std::isfinite(noise)) return -kSqnrLimitDb;
  if (noise == 0) return kSqnrLimitDb;
  return std::clamp(10 * std::log10(signal / noise), -kSqnrLimitDb,
                    kSqnrLimitDb);
}

double Difference::Cosine() const {
  if (noise == 0 && broken == 0) return 1;
  const double cosine = (signal + actual_power - noise) /
                        (2 * std::sqrt(signal) * std::sqrt(actual_power));
  return broken == 0 && std::isfinite(cosine) ? std::clamp(cosine, -1.0, 1.0)
                                              : 0;
}

Difference Compare(std::span<const Tensor> expected,
                   std::span<const Tensor> actual) {
  Difference sums;
  for (size_t i = 0; i < std::max(expected.size(), actual.size()); ++i) {
    const Tensor none = Tensor::Allocate(
        (i < expected.size() ? expected : actual)[i].type(), {0});
    sums += CompareTensors(i < expected.size() ? expected[i] : none,
                           i < actual.size() ? actual[i] : none);
  }
  return sums;
}

Difference Compare(const Value& expected, const Value& actual) {
  if (expected.channels_last == actual.channels_last) {
    return CompareFloats(expected.tensor.values<float>(),
                         actual.tensor.values<float>());
  }
  return CompareFloats(expected.Plain().values<float>(),
                       actual.Plain().values<float>());
}

bool IsMeasurement(DType type) {
  return IsFloat(type) || (IsInteger(type) && BitWidth(type) <= 16);
}

}  // namespace quantd
