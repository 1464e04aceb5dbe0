// What differs for large models: the memory estimate, the saved plan and the
// timing.
#include <string>

#include "engine/admission.h"
#include "engine/calibrate/choose_scales.h"
#include "engine/graph/export.h"
#include "engine/graph/import.h"
#include "engine/graph/tensor_cast.h"
#include "engine/options.h"
#include "engine/plan/adopt.h"
#include "engine/plan/identity.h"
#include "engine/plan/plan_file.h"
#include "engine/runtime/stock_model.h"
#include "gmock/gmock.h"
#include "tests/engine/support.h"

namespace quantd {
namespace {

uint64_t EstimateFor(const std::string& type, const Tensor& weights) {
  const ModelFiles files = TextModel("(" + type + "[1,1024] x) => (" + type +
                                         "[1,1024] y) { y = MatMul(x, w) }",
                                     {{"w", weights}});
  v1::QuantizeModelRequest request;
  request.mutable_options()->set_random_batches(1);
  return AdmitQuantize(request, {[&](const v1::Blob&) { return files.onnx; }})
      .value();
}

TEST(Admission, HalfPrecisionWeightsNeedTheRoomOfFloats) {
  const Tensor weights = Random().Normal({1024, 1024});
  EXPECT_GE(EstimateFor("float16", *Cast(weights, DType::kFloat16)),
            EstimateFor("float", weights));
}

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
  v1::Plan plan = network.Outline(network.requested);
  ChooseScales(network, {}, {}, plan);
  Sign(network, HashWeights(network, SampleRunner(1)).value(), plan);
  SetFormatVersion(1, plan);
  constexpr size_t kLimit = 10'000;
  ASSERT_GT(PlanToJson(plan)->size(), kLimit);

  v1::Plan saved = plan;
  FitToLimit(nullptr, saved);
  FitToLimit(&plan, saved, kLimit);
  EXPECT_EQ(saved.SerializeAsString(), plan.SerializeAsString());

  FitToLimit(nullptr, saved, kLimit);
  const SharedBytes json = PlanToJson(saved).value();
  EXPECT_LT(json.size(), kLimit);
  v1::Plan read = PlanFromJson(json.view()).value();
  EXPECT_EQ(AdoptPlan(network, read).value(), 0);
  EXPECT_EQ(read.SerializeAsString(), plan.SerializeAsString());
}

TEST(StockModel, WeightsThatAreFedAsInputsAreConstantsAgainForTiming) {
  Random random;
  const Model model =
      ImportModel(
          TextModel("(float[1,256] x) => (float[1,256] y) { y = MatMul(x, w) }",
                    {{"w", random.Normal({256, 256})}}))
          .value();
  ModelFiles files = ExportModel(model, /*max_inline_bytes=*/0).value();
  EXPECT_EQ(StockModel::LoadOriginal(files, model)->BytesToTime(), 0);

  // Never touched, so it takes no memory.
  files.external_data["more"] =
      Tensor::Allocate(DType::kUint8, {300 << 20}).shared_bytes();
  const StockModel fed = StockModel::LoadOriginal(files, model).value();
  EXPECT_EQ(fed.BytesToTime(), files.TotalBytes());
  const StockModel timed = fed.ForTiming().value();
  EXPECT_EQ(timed.BytesToTime(), 0);
  const std::vector<Value> inputs = random.InputsFor(model);
  EXPECT_GT(SqnrDb({{fed.Run(inputs).value()[0][0]}},
                   {{timed.Run(inputs).value()[0][0]}}),
            100);
}

}  // namespace

}  // namespace quantd
