#include "engine/search/tune_latency.h"

#include <string>
#include <vector>

#include "engine/config/options.h"
#include "engine/onnx/import.h"
#include "gmock/gmock.h"
#include "tests/engine/support.h"

namespace quantd {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

// The layers of a chain of three that move to float, if the races give these
// speedups: one for each layer, then one for all together.
std::vector<int> Moved(const std::vector<double>& speedups) {
  Random random;
  const Model model =
      ImportModel(TextModel("(float[1,8,4,4] x) => (float[1,8,4,4] y) {"
                            "a = Conv(x, u)  b = Conv(a, v)  y = Conv(b, w) }",
                            {{"u", random.Normal({8, 8, 1, 1})},
                             {"v", random.Normal({8, 8, 1, 1})},
                             {"w", random.Normal({8, 8, 1, 1})}}))
          .value();
  v1::Options options;
  options.set_calibrate_mode(v1::CALIBRATE_MODE_GLOBAL_SCALE);
  options.set_fallback(true);
  options = ResolveOptions(options).value();
  const Network network =
      Network::Of(model, Selection::Match(options, model).value(), options)
          .value();
  const StatisticsByTensor none;
  Candidate candidate{&network, &none};
  candidate.Replan();
  size_t races = 0;
  const auto race = [&](const StockModel&, const StockModel&) {
    return speedups.at(races++);
  };
  const bool any = TuneLatency(race, candidate).value();
  EXPECT_EQ(races, speedups.size());

  std::vector<int> moved;
  for (int i = 0; i < std::ssize(network.layers); ++i) {
    if (candidate.plan[network.layers[i]].precision ==
        v1::PRECISION_WEIGHTS_ONLY) {
      moved.push_back(i);
      EXPECT_THAT(candidate.plan[network.layers[i]].reason,
                  HasSubstr("tune_latency"));
    }
  }
  EXPECT_EQ(any, !moved.empty());
  return moved;
}

TEST(TuneLatencyTest, MovesTheLayersThatAreFasterInFloat) {
  EXPECT_THAT(Moved({1.2, 0.8, 0.8, 0.5}), ElementsAre(0));
}

TEST(TuneLatencyTest, IgnoresAGainThatMayBeChance) {
  EXPECT_THAT(Moved({1.02, 1.02, 1.02, 0.85}), IsEmpty());
}

TEST(TuneLatencyTest, LetsFloatWinACloseRace) {
  EXPECT_THAT(Moved({0.9, 0.9, 0.9, 0.95}), ElementsAre(0, 1, 2));
}

}  // namespace
}  // namespace quantd
