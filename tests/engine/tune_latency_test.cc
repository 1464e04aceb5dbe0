#include "engine/refine/tune_latency.h"

#include <string>
#include <vector>

#include "engine/calibrate/choose_scales.h"
#include "engine/graph/import.h"
#include "engine/options.h"
#include "gmock/gmock.h"
#include "tests/engine/support.h"

namespace quantd {
namespace {

using ::testing::ElementsAre;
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
  const auto planner = [&](const Vetoes& vetoes) {
    v1::Plan plan = network.Outline(vetoes);
    ChooseScales(network, {}, {}, plan);
    return plan;
  };
  size_t races = 0;
  const auto race = [&](const StockModel&, const StockModel&) {
    return speedups.at(races++);
  };
  Vetoes vetoes;
  const bool any = TuneLatency(network, planner, race, vetoes).value();
  EXPECT_EQ(races, speedups.size());
  const v1::Plan plan = planner(vetoes);
  std::vector<int> moved;
  for (int i = 0; i < plan.layers_size(); ++i) {
    if (plan.layers(i).precision() == v1::PRECISION_WEIGHTS_ONLY) {
      moved.push_back(i);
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
