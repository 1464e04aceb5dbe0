#include "engine/lower/integer/products.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>

#include "absl/strings/str_cat.h"
#include "engine/base/invalid.h"

namespace quantd {
namespace {

constexpr int64_t kBase = 256;
constexpr int64_t kZeroPoint = 128;

// The digits for integers up to a magnitude, the highest first.
std::vector<Digit> DigitsFor(int64_t magnitude) {
  if (magnitude < kZeroPoint) return {{"", kZeroPoint, 1, magnitude}};
  return {{"", kZeroPoint, kBase, (magnitude + kBase - 1) / kBase},
          {"", 0, 1, kBase - 1}};
}

template <typename T>
int64_t LargestTotal(std::span<const T> values, int64_t zero_point,
                     const AxisView& sums) {
  int64_t largest = 0;
  auto value = values.begin();
  for (int64_t outer = 0; outer < sums.outer; ++outer) {
    std::vector<int64_t> totals(sums.inner);
    for (int64_t term = 0; term < sums.length; ++term) {
      for (int64_t& total : totals) total += std::abs(*value++ - zero_point);
    }
    largest = std::max(largest, std::ranges::max(totals));
  }
  return largest;
}

// For two factors or two digits.
template <typename T>
std::optional<int64_t> LargestSum(const T& left, const T& right,
                                  std::optional<int64_t> terms) {
  if (left.total) return *left.total * right.magnitude;
  if (right.total) return *right.total * left.magnitude;
  if (terms) return *terms * left.magnitude * right.magnitude;
  return std::nullopt;
}

void Accumulate(Emitter& emitter, const std::string& term, std::string& sum) {
  sum = sum.empty() ? term : emitter.Emit("Add", {sum, term});
}

}  // namespace

Factor FactorOf(Emitter& emitter, const Integers& x) {
  constexpr DType kType = DType::kInt32;
  Factor factor{DigitsFor(x.range.magnitude()), x.range.magnitude()};
  const std::string lifted =
      emitter.Apply("Add", emitter.Cast(x, kType).name, kType,
                    {kZeroPoint * factor.digits[0].place});
  for (Digit& digit : factor.digits) {
    digit.bytes = emitter.Cast(
        digit.zero_point == 0
            ? emitter.Emit("Mod", {lifted, emitter.Numbers(kType, {kBase})})
            : emitter.Apply("Div", lifted, kType, {digit.place}),
        DType::kUint8);
  }
  return factor;
}

Factor FactorOf(Emitter& emitter, const Tensor& weights, const AxisView& sums,
                std::string_view name) {
  const std::span<const int32_t> values = weights.values<int32_t>();
  const auto [low, high] = std::ranges::minmax(values);
  const int64_t magnitude = Interval{low, high}.magnitude();
  Factor factor{DigitsFor(magnitude), magnitude, LargestTotal(values, 0, sums)};
  const int64_t offset = kZeroPoint * factor.digits[0].place;
  for (Digit& digit : factor.digits) {
    Tensor bytes = Tensor::Allocate(DType::kUint8, weights.shape());
    const int shift = digit.place == 1 ? 0 : 8;
    std::ranges::transform(
        values, bytes.mutable_values<uint8_t>().begin(), [&](int32_t value) {
          return static_cast<uint8_t>((value + offset) >> shift);
        });
    digit.bytes = emitter.Constant(bytes, absl::StrCat(name, "_bytes"));
    digit.total = LargestTotal(bytes.values<uint8_t>(), digit.zero_point, sums);
  }
  return factor;
}

absl::StatusOr<Integers> SumProducts(Emitter& emitter, const std::string& op,
                                     const Attributes& attributes,
                                     const Factor& left, const Factor& right,
                                     std::optional<int64_t> terms) {
  int64_t peak = 0;
  for (const Digit& a : left.digits) {
    for (const Digit& b : right.digits) {
      const int64_t largest = LargestSum(a, b, terms).value_or(INT32_MAX);
      if (largest > INT32_MAX) {
        return Invalid("its sums are too long for the int32 of ", op,
                       "; exclude it, or give it fewer bits");
      }
      peak += largest * a.place * b.place;
    }
  }
  Integers sum{
      .type = Widened(DType::kInt32, Interval::Within(peak)),
      .range = Interval::Within(LargestSum(left, right, terms).value_or(peak))};
  for (const Digit& a : left.digits) {
    for (const Digit& b : right.digits) {
      const std::string part = emitter.Emit(
          op,
          {a.bytes, b.bytes, emitter.Numbers(DType::kUint8, {a.zero_point}),
           emitter.Numbers(DType::kUint8, {b.zero_point})},
          attributes);
      const std::string wide =
          emitter.Cast(Integers{part, DType::kInt32}, sum.type).name;
      Accumulate(emitter,
                 emitter.Apply("Mul", wide, sum.type, {a.place * b.place}),
                 sum.name);
    }
  }
  return sum;
}

Integers MoveBytes(Emitter& emitter, const Integers& x,
                   const std::function<std::string(const std::string&)>& move) {
  Integers moved{"", DType::kInt32, x.range, x.scales};
  for (const Digit& digit : FactorOf(emitter, x).digits) {
    const std::string centred =
        emitter.Apply("Sub", emitter.Cast(move(digit.bytes), moved.type),
                      moved.type, {digit.zero_point});
    Accumulate(emitter,
               emitter.Apply("Mul", centred, moved.type, {digit.place}),
               moved.name);
  }
  return moved;
}

}  // namespace quantd
