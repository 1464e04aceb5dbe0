// Statistics, ranges and grids, against direct computations on the raw values.
#include "engine/encoding/encoding.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "engine/encoding/ranges.h"
#include "engine/encoding/statistics.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/engine/support.h"

namespace quantd {
namespace {

using ::testing::ElementsAre;

Encoding Uint8Grid(Bounds range, Bounds limits = kUnlimited) {
  Encoding grid{.max = 255};
  grid.Fit(range, limits);
  return grid;
}

Encoding WeightGrid(const Tensor& weights, int axis,
                    const Accumulation* accumulation = nullptr) {
  Encoding grid{.type = DType::kInt8, .min = -64, .max = 64, .axis = axis};
  FitWeightGrid(weights, v1::WEIGHT_SCALE_FIT, accumulation, grid);
  return grid;
}

double SquaredError(const std::vector<float>& values, Bounds range) {
  const Encoding grid = Uint8Grid(range);
  double sum = 0;
  for (const double value : values) {
    const double steps =
        std::clamp<double>(std::nearbyint(value / grid.scales[0]),
                           -grid.zero_point, 255 - grid.zero_point);
    sum += std::pow((steps * grid.scales[0]) - value, 2);
  }
  return sum;
}

TEST(StatisticsTest, CountsAsADirectHistogramWouldInAnyOrder) {
  Random random;
  std::vector<std::vector<float>> batches = {{0, -0.0F, 0},
                                             {-1e-44F, 1e-44F, -64, 0}};
  for (const float deviation : {1e-30F, 1e-3F, 1.0F, 5.0F}) {
    batches.push_back(random.Normal({3000}, deviation).ToVector<float>());
  }
  for (int round = 0; round < 6; ++round) {
    std::ranges::shuffle(batches, std::mt19937(round));
    Statistics statistics;
    for (const auto& batch : batches) statistics.Add(batch);

    ASSERT_EQ(statistics.bin_width(), 128.0 / Statistics::kBinsPerSide);
    std::vector<uint64_t> expected(2 * Statistics::kBinsPerSide);
    for (const auto& batch : batches) {
      for (const double value : batch) {
        const auto bin =
            static_cast<int>(std::floor(value / statistics.bin_width()));
        if (value != 0) ++expected[bin + Statistics::kBinsPerSide];
      }
    }
    EXPECT_EQ(statistics.bins(), expected);
    EXPECT_EQ(statistics.zeros(), 4);
    EXPECT_EQ(statistics.extremes().low, -64);
  }
}

TEST(StatisticsTest, NoticesWhatIsNotFiniteButTakesTheLargestFloat) {
  for (const float value : {kUnlimited.high, -kUnlimited.high, std::nanf(""),
                            std::numeric_limits<float>::lowest()}) {
    Statistics statistics;
    statistics.Add(std::vector{1.0F, value, 2.0F});
    EXPECT_EQ(statistics.has_non_finite(), !std::isfinite(value));
  }
}

TEST(StatisticsTest, ThinsAllButTheLargeValues) {
  // 17 channels, which a stride of 17 would see only one of.
  std::vector<float> values = Random().Normal({9000, 17}).ToVector<float>();
  for (size_t i = 0; i < values.size(); i += 17) values[i] = 0;
  Statistics whole;
  Statistics thinned;
  whole.Add(values);
  thinned.Add(values, Counting::kThinned);
  EXPECT_NE(thinned.bins(), whole.bins());
  EXPECT_NEAR(thinned.zeros(), whole.zeros(), 100);
  double excess = 0;  // Of the thinned counts, so far.
  for (int bin = 0; bin < 2 * Statistics::kBinsPerSide; ++bin) {
    const double edge = (bin - Statistics::kBinsPerSide) * whole.bin_width();
    if (std::abs(edge) > (whole.magnitude() / 2) + whole.bin_width()) {
      ASSERT_EQ(thinned.bins()[bin], whole.bins()[bin]);
    }
    excess += static_cast<double>(thinned.bins()[bin]) - whole.bins()[bin];
    ASSERT_LT(std::abs(excess), 0.02 * values.size());
  }
  EXPECT_LT(SquaredError(values, MseRange(thinned, 255)),
            1.01 * SquaredError(values, MseRange(whole, 255)));
}

TEST(StatisticsTest, ThinsLargeValuesTooIfTheyAreCommon) {
  std::vector<float> values = Random().Normal({7000, 17}).ToVector<float>();
  for (float& value : values) value = std::clamp(3 * value, 0.0F, 6.0F);
  Statistics whole;
  Statistics thinned;
  whole.Add(values);
  thinned.Add(values, Counting::kThinned);
  EXPECT_TRUE(std::ranges::all_of(
      thinned.bins(), [](uint64_t count) { return count % 19 == 0; }));
  EXPECT_LT(SquaredError(values, MseRange(thinned, 255)),
            1.01 * SquaredError(values, MseRange(whole, 255)));
}

TEST(MseRangeTest, IsAsGoodAsASearchOnTheValuesThemselves) {
  const std::vector<float (*)(float)> distributions = {
      [](float x) { return x; }, [](float x) { return std::max(x, 0.0F); },
      [](float x) { return x * std::abs(x); },
      [](float x) { return x < 0 ? 10 * x : x; }};
  for (const auto distribution : distributions) {
    std::vector<float> values = Random().Normal({20'000}).ToVector<float>();
    std::ranges::transform(values, values.begin(), distribution);
    Statistics statistics;
    statistics.Add(values);
    double least = kUnlimited.high;
    for (int low = 12; low <= 20; ++low) {
      for (int high = 12; high <= 20; ++high) {
        least = std::min(
            least,
            SquaredError(values, {statistics.extremes().low * low / 20,
                                  statistics.extremes().high * high / 20}));
      }
    }
    EXPECT_LT(SquaredError(values, MseRange(statistics, 255)), 1.03 * least);
  }
}

TEST(MseRangeTest, ClipsARareOutlierButNotAUniformTensor) {
  Statistics statistics;
  const Tensor uniform = Random().Uniform({100'000}, 0, 1);
  for (int i = 0; i < 40; ++i) statistics.Add(uniform.values<float>());
  EXPECT_GT(MseRange(statistics, 255).high, 0.99);
  statistics.Add(std::vector{10.0F});
  EXPECT_LT(MseRange(statistics, 255).high, 3);
}

TEST(GridTest, HoldsZeroAndStaysWithinAClamp) {
  EXPECT_EQ(Uint8Grid({2, 5}).zero_point, 0);
  EXPECT_EQ(Uint8Grid({-5, -2}).zero_point, 255);
  EXPECT_GT(Uint8Grid({0, 0}).scales[0], 0);
  for (const Bounds clamp : {Bounds{0, 6}, Bounds{-1, 1}, Bounds{-0.3, 7}}) {
    EXPECT_TRUE(Uint8Grid(clamp, clamp).LiesWithin(clamp));
  }
  EXPECT_FALSE(Uint8Grid({0, 7}).LiesWithin({0, 6}));
}

TEST(GridTest, WeightsRoundTiesToEvenInEachChannel) {
  const Tensor weights =
      Tensor::Of<float>({3, 3}, {64, 0, -6.4, 2.5, 0, 3.2, -3.5, 0, 0.1});
  const Encoding grid = WeightGrid(weights, 1);
  EXPECT_GT(grid.scales[1], 0);
  EXPECT_THAT(grid.Quantize(weights).ToVector<int8_t>(),
              ElementsAre(64, 0, -64, 2, 0, 32, -4, 0, 1));
}

TEST(GridTest, ABiasBesideFaintWeightsFitsInt32WithRoomForTheSum) {
  const Tensor weights = Tensor::Of<float>({2, 2}, {1e-9, -1e-9, 1, -1});
  const Tensor bias = Tensor::Vector<float>({5, 5});
  const Encoding input = Uint8Grid({0, 2.55F});
  const Accumulation accumulation{0, bias.values<float>(), &input, 32};
  const Encoding grid = WeightGrid(weights, 0, &accumulation);
  EXPECT_FLOAT_EQ(grid.scales[1],
                  1.0F / 64);  // A healthy channel is left alone.
  const std::vector<float> scales = {grid.scales[0] * 0.01F,
                                     grid.scales[1] * 0.01F};
  const int32_t integer = QuantizeBias(bias, scales).values<int32_t>()[0];
  EXPECT_NEAR(integer * scales[0], 5, 1e-5);
  EXPECT_LT(integer, std::numeric_limits<int32_t>::max() - (2 * 255 * 64));
}

}  // namespace
}  // namespace quantd
