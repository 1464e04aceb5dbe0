#include "engine/runtime/stock_model.h"

#include "engine/onnx/export.h"
#include "engine/onnx/import.h"
#include "gmock/gmock.h"
#include "tests/engine/support.h"

namespace quantd {
namespace {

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
