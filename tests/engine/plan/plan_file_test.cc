#include "engine/plan/plan_file.h"

#include "engine/config/options.h"
#include "engine/onnx/import.h"
#include "engine/plan/adopt.h"
#include "engine/plan/choose_scales.h"
#include "engine/plan/outline.h"
#include "engine/plan/saved_form.h"
#include "gmock/gmock.h"
#include "tests/engine/support.h"

namespace quantd {
namespace {

TEST(PlanFile, APlanPastTheLimitLosesOnlyWhatCanBeChosenAgain) {
  const Model model =
      ImportModel(
          TextModel("(float[1,256] x) => (float[1,256] y) { y = MatMul(x, w) }",
                    {{"w", Random().Normal({256, 256})}}, 21))
          .value();
  v1::Options options;
  options.set_precision(v1::PRECISION_WEIGHTS_ONLY);
  options.set_weight_block_size(16);
  options = ResolveOptions(options).value();
  const Network network =
      Network::Of(model, Selection::Match(options, model).value(), options)
          .value();
  const auto save = [&](Plan native) {
    SharedBytes no_weights;
    v1::Plan saved =
        SavePlan(network, SampleRunner(1), native, no_weights).value();
    SetFormatVersion(1, saved);
    return saved;
  };
  Plan chosen = Outline(network, network.requested);
  ChooseScales(network, {}, {}, chosen);
  const v1::Plan plan = save(chosen);
  constexpr size_t kLimit = 10'000;
  ASSERT_GT(PlanToJson(plan)->size(), kLimit);

  v1::Plan saved = plan;
  FitToLimit(nullptr, saved);
  FitToLimit(&plan, saved, kLimit);
  EXPECT_EQ(saved.SerializeAsString(), plan.SerializeAsString());

  FitToLimit(nullptr, saved, kLimit);
  const SharedBytes json = PlanToJson(saved).value();
  EXPECT_LT(json.size(), kLimit);
  int retrained = -1;
  const v1::Plan read = save(
      AdoptPlan(network, PlanFromJson(json.view()).value(), retrained).value());
  EXPECT_EQ(retrained, 0);
  EXPECT_EQ(read.SerializeAsString(), plan.SerializeAsString());
}

}  // namespace
}  // namespace quantd
