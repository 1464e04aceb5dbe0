#include "engine/tasks/admission.h"

#include "engine/graph/tensor_cast.h"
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

}  // namespace
}  // namespace quantd
