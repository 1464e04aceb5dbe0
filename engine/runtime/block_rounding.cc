// Highway compiles this file once for each instruction set.
#include "engine/runtime/block_rounding.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>

// As in scans.cc.
#define HWY_DISABLED_TARGETS                                           \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | \
   HWY_AVX10_2)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/runtime/block_rounding.cc"
#include "hwy/foreach_target.h"  // Must come before highway.h.
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace quantd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::CappedTag<float, kRoundedAtOnce / 4> kFloats;
using Floats = hn::Vec<decltype(kFloats)>;
using Row = std::array<float, kRoundedAtOnce>;

// Of the step that just spans a block. The shorter ones clip. Even among those
// that do not, one may happen to suit the few weights of a block.
constexpr std::array kStepShares = {1.0F,  1.03F, 0.97F, 0.94F, 0.91F,
                                    0.88F, 0.85F, 0.81F, 0.76F, 0.7F};

template <typename Visitor>
HWY_INLINE void ForEachVector(Visitor visit) {
  for (size_t i = 0; i < kRoundedAtOnce; i += hn::Lanes(kFloats)) visit(i);
}

HWY_INLINE Floats Get(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE Floats All(float value) { return hn::Set(kFloats, value); }
HWY_INLINE void Put(Floats value, float* to) { hn::StoreU(value, kFloats, to); }

// The sum over j > k of L(j, k) times row j. Four chains hide the latency.
HWY_INLINE void SumLaterRows(const Matrix& lower, const Matrix& rows, int64_t k,
                             Row& sums) {
  const size_t lanes = hn::Lanes(kFloats);
  for (size_t i = 0; i < kRoundedAtOnce; i += 4 * lanes) {
    Floats first = All(0);
    Floats second = first;
    Floats third = first;
    Floats fourth = first;
    for (int64_t j = k + 1; j < lower.rows; ++j) {
      const Floats factor = All(lower.row(j)[k]);
      const float* row = rows.row(j) + i;
      first = hn::MulAdd(factor, Get(row), first);
      second = hn::MulAdd(factor, Get(row + lanes), second);
      third = hn::MulAdd(factor, Get(row + (2 * lanes)), third);
      fourth = hn::MulAdd(factor, Get(row + (3 * lanes)), fourth);
    }
    Put(first, &sums[i]);
    Put(second, &sums[i + lanes]);
    Put(third, &sums[i + (2 * lanes)]);
    Put(fourth, &sums[i + (3 * lanes)]);
  }
}

// Turns y into the v that would be best without a grid.
void SolveExactly(const Matrix& lower, const Matrix& weights,
                  const Matrix& targets) {
  Row later;
  for (int64_t k = lower.rows; k-- > 0;) {
    SumLaterRows(lower, targets, k, later);
    ForEachVector([&](size_t i) HWY_ATTR {
      Put(hn::Div(hn::Sub(Get(targets.row(k) + i), Get(&later[i])),
                  All(lower.row(k)[k])),
          targets.row(k) + i);
    });
  }
  for (int64_t k = 0; k < lower.rows; ++k) {
    ForEachVector([&](size_t i) HWY_ATTR {
      Put(hn::Add(Get(targets.row(k) + i), Get(weights.row(k) + i)),
          targets.row(k) + i);
    });
  }
}

// Rounds from the last weight to the first, each making up for those before.
// Leaves v - ideal in `errors`, and gives the squared loss.
Row RoundOn(const BlockGrids& grids, float top, const Matrix& lower,
            const Matrix& ideal, const Matrix& errors) {
  Row loss = {};
  Row later;
  Row inverses;
  ForEachVector([&](size_t i) HWY_ATTR {
    Put(hn::Div(All(1), Get(&grids.scales[i])), &inverses[i]);
  });
  for (int64_t k = lower.rows; k-- > 0;) {
    SumLaterRows(lower, errors, k, later);
    const float pivot = lower.row(k)[k];
    const float inverse_pivot = 1 / pivot;
    ForEachVector([&](size_t i) HWY_ATTR {
      const Floats exact = Get(ideal.row(k) + i);
      const Floats wanted =
          hn::NegMulAdd(Get(&later[i]), All(inverse_pivot), exact);
      const Floats zero = Get(&grids.zero_points[i]);
      const Floats rounded =
          hn::Mul(Get(&grids.scales[i]),
                  hn::Round(hn::Clamp(hn::Mul(wanted, Get(&inverses[i])),
                                      hn::Neg(zero), hn::Sub(All(top), zero))));
      Put(hn::Sub(rounded, exact), errors.row(k) + i);
      const Floats miss = hn::Mul(hn::Sub(rounded, wanted), All(pivot));
      Put(hn::MulAdd(miss, miss, Get(&loss[i])), &loss[i]);
    });
  }
  return loss;
}

// The next float16 upward, subnormal or not.
HWY_INLINE Floats AsHalf(Floats scale) {
  constexpr float kLeast = 0x1p-24F;
  constexpr uint32_t kDropped = 0x1FFF;
  const hn::RebindToUnsigned<decltype(kFloats)> words;
  const Floats units =
      hn::Ceil(hn::Div(hn::Clamp(scale, All(kLeast), All(65504)), All(kLeast)));
  const auto bits = hn::BitCast(words, hn::Mul(units, All(kLeast)));
  return hn::BitCast(kFloats, hn::And(hn::Add(bits, hn::Set(words, kDropped)),
                                      hn::Set(words, ~kDropped)));
}

BlockGrids SearchFourBits(const Row& low, const Row& high, const Matrix& lower,
                          const Matrix& ideal, const Matrix& errors) {
  constexpr float kTop = 15;
  BlockGrids best;
  best.scales.fill(1);
  best.zero_points.fill(0);
  Row least;
  least.fill(std::numeric_limits<float>::infinity());
  for (const float share : kStepShares) {
    // The two zero points that come nearest to centring the block.
    for (const float above : {0.0F, 1.0F}) {
      BlockGrids grids;
      ForEachVector([&](size_t i) HWY_ATTR {
        const Floats scale = AsHalf(
            hn::Mul(hn::Sub(Get(&high[i]), Get(&low[i])), All(share / kTop)));
        const Floats centre =
            hn::NegMulAdd(hn::Div(hn::Add(Get(&high[i]), Get(&low[i])), scale),
                          All(0.5), All(kTop / 2));
        Put(scale, &grids.scales[i]);
        Put(hn::Clamp(hn::Add(hn::Floor(centre), All(above)), All(0),
                      All(kTop)),
            &grids.zero_points[i]);
      });
      const Row loss = RoundOn(grids, kTop, lower, ideal, errors);
      for (int64_t i = 0; i < kRoundedAtOnce; ++i) {
        if (!(loss[i] < least[i])) continue;
        least[i] = loss[i];
        best.scales[i] = grids.scales[i];
        best.zero_points[i] = grids.zero_points[i];
      }
    }
  }
  return best;
}

BlockGrids RoundBlock(int bits, const Matrix& lower, const Matrix& weights,
                      const Matrix& targets, const Matrix& codes) {
  SolveExactly(lower, weights, targets);
  Row low = {};
  Row high = {};
  for (int64_t k = 0; k < lower.rows; ++k) {
    ForEachVector([&](size_t i) HWY_ATTR {
      Put(hn::Min(Get(&low[i]), Get(targets.row(k) + i)), &low[i]);
      Put(hn::Max(Get(&high[i]), Get(targets.row(k) + i)), &high[i]);
    });
  }
  BlockGrids grids;
  if (bits == 4) {
    grids = SearchFourBits(low, high, lower, targets, codes);
  } else {
    grids.zero_points.fill(128);
    ForEachVector([&](size_t i) HWY_ATTR {
      Put(AsHalf(hn::Max(hn::Div(Get(&high[i]), All(127)),
                         hn::Div(Get(&low[i]), All(-128)))),
          &grids.scales[i]);
    });
  }
  RoundOn(grids, static_cast<float>((1 << bits) - 1), lower, targets, codes);
  for (int64_t k = 0; k < lower.rows; ++k) {
    ForEachVector([&](size_t i) HWY_ATTR {
      const Floats rounded =
          hn::Add(Get(codes.row(k) + i), Get(targets.row(k) + i));
      const Floats code =
          hn::Add(hn::Round(hn::Div(rounded, Get(&grids.scales[i]))),
                  Get(&grids.zero_points[i]));
      Put(hn::Clamp(hn::IfThenZeroElse(hn::IsNaN(code), code), All(0),
                    All(static_cast<float>((1 << bits) - 1))),
          codes.row(k) + i);
    });
  }
  return grids;
}

}  // namespace
}  // namespace quantd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quantd {

HWY_EXPORT(RoundBlock);

BlockGrids RoundBlock(int bits, const Matrix& lower, const Matrix& weights,
                      const Matrix& targets, const Matrix& codes) {
  return HWY_DYNAMIC_DISPATCH(RoundBlock)(bits, lower, weights, targets, codes);
}

}  // namespace quantd
#endif
