// Against plain loops, in each instruction set that this CPU has.
#include "engine/runtime/scans.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <vector>

#include "gtest/gtest.h"
#include "hwy/targets.h"
#include "tests/engine/support.h"

namespace quantd {
namespace {

// Lengths up to 40 leave every possible part of a vector at the end.
template <typename Check>
void ForEachTargetAndLength(Check check) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    for (int length = 1; length <= 40; ++length) {
      SCOPED_TRACE(testing::Message()
                   << hwy::TargetName(target) << ", length " << length);
      check(Random(length).Uniform({length}, 1, 3).ToVector<float>());
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(ScansTest, FindExtremesAndAnyValueThatIsNotFinite) {
  ForEachTargetAndLength([](std::vector<float> values) {
    const Extremes found = FindExtremes(values);
    EXPECT_EQ(found.low, std::ranges::min(values));
    EXPECT_EQ(found.high, std::ranges::max(values));
    EXPECT_TRUE(found.all_finite);
    for (const float bad :
         {std::nanf(""), -std::numeric_limits<float>::infinity()}) {
      values[values.size() * 2 / 3] = bad;
      EXPECT_FALSE(FindExtremes(values).all_finite);
    }
  });
}

TEST(ScansTest, WidenEachColumn) {
  ForEachTargetAndLength([](const std::vector<float>& row) {
    std::vector<float> rows = row;
    for (const float value : row) rows.push_back(-value);
    std::vector<float> low(row.size(), 9);
    std::vector<float> high(row.size(), 2);
    WidenByColumn(rows, low, high);
    for (size_t i = 0; i < row.size(); ++i) {
      EXPECT_EQ(low[i], -row[i]);
      EXPECT_EQ(high[i], std::max(row[i], 2.0F));
    }
  });
}

TEST(ScansTest, SumEachColumn) {
  ForEachTargetAndLength([](const std::vector<float>& row) {
    std::vector<float> rows = row;
    for (const float value : row) rows.push_back(-2 * value);
    std::vector<float> magnitudes(row.size());
    std::vector<float> sums(row.size());
    std::vector<float> squares(row.size());
    EXPECT_EQ(SumByColumn(rows, magnitudes, sums.data(), squares.data()),
              std::ranges::min(rows));
    for (size_t i = 0; i < row.size(); ++i) {
      EXPECT_EQ(magnitudes[i], 2 * row[i]);
      EXPECT_EQ(sums[i], -row[i]);
      EXPECT_FLOAT_EQ(squares[i], 5 * row[i] * row[i]);
    }
  });
}

TEST(ScansTest, RoundToNarrowerTypes) {
  ForEachTargetAndLength([](const std::vector<float>& values) {
    std::vector<uint16_t> halves(values.size());
    RoundToBfloat16(values, halves.data());
    std::vector<uint8_t> bytes(values.size());
    RoundToGrid(values, bytes.data(), {0.01F, 20});
    for (size_t i = 0; i < values.size(); ++i) {
      EXPECT_NEAR(std::bit_cast<float>(uint32_t{halves[i]} << 16), values[i],
                  values[i] / 256);
      EXPECT_EQ(bytes[i],
                std::min(255.0F, std::nearbyint(values[i] / 0.01F) + 20));
    }
  });
}

TEST(ScansTest, PickAndCountByMagnitude) {
  ForEachTargetAndLength([](std::vector<float> values) {
    values[0] *= -1;
    EXPECT_EQ(CountOutside(values, 1.5, 2.5),
              std::ranges::count_if(
                  values, [](float x) { return x < 1.5 || x > 2.5; }));
    std::vector<float> large(values.size());
    large.resize(CopyLarge(values, 2, large.data()));
    std::erase_if(values, [](float x) { return std::abs(x) < 2; });
    EXPECT_EQ(large, values);
  });
}

TEST(ScansTest, SumSquaresThatAFloatCouldNotHold) {
  ForEachTargetAndLength([](const std::vector<float>& values) {
    std::vector<float> expected;
    std::vector<float> actual;
    double power = 0;
    for (const float value : values) {
      expected.push_back(value * 1e30F);
      actual.push_back(-2 * expected.back());
      power += std::pow(expected.back(), 2);
    }
    const Powers sums = SumPowers(expected, actual);
    EXPECT_NEAR(sums.expected / power, 1, 1e-12);
    EXPECT_NEAR(sums.actual / power, 4, 1e-12);
    EXPECT_NEAR(sums.error / power, 9, 1e-12);
    EXPECT_EQ(sums.max_error, 3.0 * std::ranges::max(expected));
  });
}

}  // namespace
}  // namespace quantd
