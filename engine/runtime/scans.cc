// Highway compiles this file once for each instruction set.
#include "engine/runtime/scans.h"

#include <limits>

// The sets in between gain nothing here, and each takes time to compile.
#define HWY_DISABLED_TARGETS                                           \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | \
   HWY_AVX10_2)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/runtime/scans.cc"
#include "hwy/foreach_target.h"  // Must come before highway.h.
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace quantd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kFloats;
constexpr hn::ScalableTag<double> kDoubles;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Calls visit(offset, count) for each vector. Only the last may be short.
template <typename Visitor>
HWY_INLINE HWY_FLATTEN void ForEachVector(size_t size, size_t lanes,
                                          Visitor visit) {
  size_t i = 0;
  for (; i + lanes <= size; i += lanes) visit(i, lanes);
  if (i < size) visit(i, size - i);
}

// Masked moves are slow on AMD's CPUs, so whole vectors go without.
template <typename Tag>
HWY_INLINE auto LoadSome(Tag tag, const hn::TFromD<Tag>* from, size_t count) {
  return count == hn::Lanes(tag) ? hn::LoadU(tag, from)
                                 : hn::LoadN(tag, from, count);
}

template <typename Tag>
HWY_INLINE void StoreSome(hn::Vec<Tag> values, Tag tag, hn::TFromD<Tag>* to,
                          size_t count) {
  if (count == hn::Lanes(tag)) return hn::StoreU(values, tag, to);
  hn::StoreN(values, tag, to, count);
}

Extremes FindExtremes(std::span<const float> values) {
  auto low = hn::Set(kFloats, kInfinity);
  auto high = hn::Neg(low);
  auto poison = hn::Zero(kFloats);  // x - x has no bit set if x is finite.
  ForEachVector(values.size(), hn::Lanes(kFloats),
                [&](size_t i, size_t count) HWY_ATTR {
                  const auto x = hn::LoadNOr(hn::Set(kFloats, values[0]),
                                             kFloats, &values[i], count);
                  low = hn::Min(low, x);
                  high = hn::Max(high, x);
                  poison = hn::Or(poison, hn::Sub(x, x));
                });
  return {hn::ReduceMin(kFloats, low), hn::ReduceMax(kFloats, high),
          hn::AllFalse(kFloats, hn::IsNaN(poison))};
}

void WidenByColumn(std::span<const float> rows, std::span<float> low,
                   std::span<float> high) {
  for (size_t start = 0; start < rows.size(); start += low.size()) {
    ForEachVector(low.size(), hn::Lanes(kFloats),
                  [=](size_t i, size_t count) HWY_ATTR {
                    const auto x = LoadSome(kFloats, &rows[start + i], count);
                    StoreSome(hn::Min(x, LoadSome(kFloats, &low[i], count)),
                              kFloats, &low[i], count);
                    StoreSome(hn::Max(x, LoadSome(kFloats, &high[i], count)),
                              kFloats, &high[i], count);
                  });
  }
}

float SumByColumn(std::span<const float> rows, std::span<float> magnitudes,
                  float* sums, float* squares) {
  auto lowest = hn::Zero(kFloats);
  for (size_t start = 0; start < rows.size(); start += magnitudes.size()) {
    ForEachVector(
        magnitudes.size(), hn::Lanes(kFloats),
        [=, &lowest](size_t i, size_t count) HWY_ATTR {
          const auto x = LoadSome(kFloats, &rows[start + i], count);
          lowest = hn::Min(lowest, x);
          StoreSome(
              hn::Max(hn::Abs(x), LoadSome(kFloats, &magnitudes[i], count)),
              kFloats, &magnitudes[i], count);
          StoreSome(hn::Add(x, LoadSome(kFloats, sums + i, count)), kFloats,
                    sums + i, count);
          StoreSome(hn::MulAdd(x, x, LoadSome(kFloats, squares + i, count)),
                    kFloats, squares + i, count);
        });
  }
  return hn::ReduceMin(kFloats, lowest);
}

size_t CopyLarge(std::span<const float> values, float least, float* to) {
  size_t copied = 0;
  ForEachVector(
      values.size(), hn::Lanes(kFloats), [&](size_t i, size_t count) HWY_ATTR {
        const auto x = LoadSome(kFloats, &values[i], count);
        const auto large = hn::And(hn::Ge(hn::Abs(x), hn::Set(kFloats, least)),
                                   hn::FirstN(kFloats, count));
        if (hn::AllFalse(kFloats, large)) return;
        copied += hn::CompressBlendedStore(x, large, kFloats, to + copied);
      });
  return copied;
}

uint64_t CountOutside(std::span<const float> values, float low, float high) {
  uint64_t outside = 0;
  const auto lows = hn::Set(kFloats, low);
  const auto highs = hn::Set(kFloats, high);
  ForEachVector(
      values.size(), hn::Lanes(kFloats), [&](size_t i, size_t count) HWY_ATTR {
        const auto x = hn::LoadNOr(lows, kFloats, &values[i], count);
        outside +=
            hn::CountTrue(kFloats, hn::Or(hn::Lt(x, lows), hn::Gt(x, highs)));
      });
  return outside;
}

Powers SumPowers(std::span<const float> expected,
                 std::span<const float> actual) {
  const hn::Rebind<float, decltype(kDoubles)> narrow;
  auto wanted_power = hn::Zero(kDoubles);
  auto got_power = wanted_power;
  auto error_power = wanted_power;
  auto max_error = wanted_power;
  ForEachVector(
      expected.size(), hn::Lanes(narrow), [&](size_t i, size_t count) HWY_ATTR {
        const auto wanted =
            hn::PromoteTo(kDoubles, LoadSome(narrow, &expected[i], count));
        const auto got =
            hn::PromoteTo(kDoubles, LoadSome(narrow, &actual[i], count));
        const auto error = hn::Sub(got, wanted);
        wanted_power = hn::MulAdd(wanted, wanted, wanted_power);
        got_power = hn::MulAdd(got, got, got_power);
        error_power = hn::MulAdd(error, error, error_power);
        max_error = hn::Max(max_error, hn::Abs(error));
      });
  return {
      hn::ReduceSum(kDoubles, wanted_power), hn::ReduceSum(kDoubles, got_power),
      hn::ReduceSum(kDoubles, error_power), hn::ReduceMax(kDoubles, max_error)};
}

void RoundToBfloat16(std::span<const float> values, uint16_t* to) {
  const hn::Rebind<hwy::bfloat16_t, decltype(kFloats)> narrow;
  ForEachVector(
      values.size(), hn::Lanes(kFloats), [&](size_t i, size_t count) HWY_ATTR {
        const hn::RebindToUnsigned<decltype(narrow)> bits;
        StoreSome(
            hn::BitCast(bits, hn::DemoteTo(narrow, LoadSome(kFloats, &values[i],
                                                            count))),
            bits, to + i, count);
      });
}

constexpr hn::ScalableTag<int32_t> kIntegers;
constexpr hn::Rebind<uint8_t, hn::ScalableTag<float>> kBytes;

HWY_INLINE auto FromGrid(const uint8_t* from, size_t count, ByteGrid grid) {
  const auto steps =
      hn::Sub(hn::PromoteTo(kIntegers, LoadSome(kBytes, from, count)),
              hn::Set(kIntegers, grid.zero_point));
  return hn::Mul(hn::ConvertTo(kFloats, steps), hn::Set(kFloats, grid.scale));
}

HWY_INLINE void ToGrid(hn::Vec<decltype(kFloats)> values, uint8_t* to,
                       size_t count, ByteGrid grid) {
  const auto steps = hn::Clamp(hn::Div(values, hn::Set(kFloats, grid.scale)),
                               hn::Set(kFloats, -256), hn::Set(kFloats, 256));
  StoreSome(hn::DemoteTo(kBytes, hn::Add(hn::NearestInt(steps),
                                         hn::Set(kIntegers, grid.zero_point))),
            kBytes, to, count);
}

void RoundToGrid(std::span<const float> values, uint8_t* to, ByteGrid grid) {
  ForEachVector(
      values.size(), hn::Lanes(kFloats), [&](size_t i, size_t count) HWY_ATTR {
        ToGrid(LoadSome(kFloats, &values[i], count), to + i, count, grid);
      });
}

void AddOnGrids(std::span<const uint8_t> left, ByteGrid left_grid,
                std::span<const uint8_t> right, ByteGrid right_grid,
                uint8_t* to, ByteGrid grid) {
  // By value, or each store of bytes could have changed them.
  ForEachVector(left.size(), hn::Lanes(kFloats),
                [=](size_t i, size_t count) HWY_ATTR {
                  ToGrid(hn::Add(FromGrid(&left[i], count, left_grid),
                                 FromGrid(&right[i], count, right_grid)),
                         to + i, count, grid);
                });
}

}  // namespace
}  // namespace quantd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quantd {

HWY_EXPORT(FindExtremes);
HWY_EXPORT(WidenByColumn);
HWY_EXPORT(SumByColumn);
HWY_EXPORT(CopyLarge);
HWY_EXPORT(CountOutside);
HWY_EXPORT(SumPowers);
HWY_EXPORT(RoundToBfloat16);
HWY_EXPORT(RoundToGrid);
HWY_EXPORT(AddOnGrids);

Extremes FindExtremes(std::span<const float> values) {
  return HWY_DYNAMIC_DISPATCH(FindExtremes)(values);
}

void WidenByColumn(std::span<const float> rows, std::span<float> low,
                   std::span<float> high) {
  HWY_DYNAMIC_DISPATCH(WidenByColumn)(rows, low, high);
}

float SumByColumn(std::span<const float> rows, std::span<float> magnitudes,
                  float* sums, float* squares) {
  return HWY_DYNAMIC_DISPATCH(SumByColumn)(rows, magnitudes, sums, squares);
}

size_t CopyLarge(std::span<const float> values, float least, float* to) {
  return HWY_DYNAMIC_DISPATCH(CopyLarge)(values, least, to);
}

uint64_t CountOutside(std::span<const float> values, float low, float high) {
  return HWY_DYNAMIC_DISPATCH(CountOutside)(values, low, high);
}

Powers SumPowers(std::span<const float> expected,
                 std::span<const float> actual) {
  return HWY_DYNAMIC_DISPATCH(SumPowers)(expected, actual);
}

void RoundToBfloat16(std::span<const float> values, uint16_t* to) {
  HWY_DYNAMIC_DISPATCH(RoundToBfloat16)(values, to);
}

void RoundToGrid(std::span<const float> values, uint8_t* to, ByteGrid grid) {
  HWY_DYNAMIC_DISPATCH(RoundToGrid)(values, to, grid);
}

void AddOnGrids(std::span<const uint8_t> left, ByteGrid left_grid,
                std::span<const uint8_t> right, ByteGrid right_grid,
                uint8_t* to, ByteGrid grid) {
  HWY_DYNAMIC_DISPATCH(AddOnGrids)(left, left_grid, right, right_grid, to,
                                   grid);
}

}  // namespace quantd
#endif
