// The passes that remove or merge nodes. Each rewrite is followed by its near
// misses, and PreparedOperators checks in all cases that the result is the
// same.
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/graph/tensor_cast.h"
#include "engine/onnx/import.h"
#include "engine/passes/passes.h"
#include "gtest/gtest.h"
#include "tests/engine/support.h"
#include "tests/status_matchers.h"

namespace quantd {
namespace {

// A graph from the image x to y, with weights and channel vectors at hand.
std::string OnImage(std::string_view nodes, Constants extra = {},
                    std::string_view outputs = "") {
  Random random;
  extra.insert({{"w", random.Normal({4, 4, 3, 3})},
                {"grouped", random.Normal({4, 2, 3, 3})},
                {"b", random.Normal({4})},
                {"gamma", random.Uniform({4}, 0.5, 2)},
                {"beta", random.Normal({4})},
                {"mean", random.Normal({4})},
                {"var", random.Uniform({4}, 0.5, 2)},
                {"channels", random.Uniform({4, 1, 1}, 1, 2)}});
  return PreparedOperators(
      TextModel(absl::StrCat("(float[N,4,6,6] x) => (float[N,?,?,?] y", outputs,
                             ") {", nodes, "}"),
                extra));
}

std::string OnMatrix(std::string_view nodes) {
  Random random;
  return PreparedOperators(
      TextModel(absl::StrCat("(float[5,5] x) => (float[5,?] y) {", nodes, "}"),
                {{"w", random.Normal({5, 3})},
                 {"t", random.Normal({3, 5})},
                 {"square", random.Normal({5, 5})},
                 {"row", random.Normal({1, 3})},
                 {"column", random.Normal({5, 1})},
                 {"one", random.Normal({})}}));
}

constexpr std::string_view kNorm =
    "BatchNormalization(a, gamma, beta, mean, var)";

TEST(FoldConstantsTest, FoldsAChainIntoWeights) {
  EXPECT_EQ(
      OnImage("n = Neg(w) v = Transpose<perm=[1,0,2,3]>(n) y = Conv(x, v)"),
      "Conv");
}

TEST(FoldConstantsTest, LeavesWhatWouldGrowTheFile) {
  EXPECT_EQ(OnImage("big = ConstantOfShape(size) s = "
                    "ReduceSum<keepdims=0>(big) y = Add(x, s)",
                    {{"size", Tensor::Vector<int64_t>({1000, 1000})}}),
            "ConstantOfShape ReduceSum Add");
}

TEST(FoldConstantsTest, LeavesDequantizedWeights) {
  EXPECT_EQ(OnImage("v = DequantizeLinear(q, s) y = Conv(x, v)",
                    {{"q", Random().Bytes(DType::kInt8, {4, 4, 1, 1}, -9, 9)},
                     {"s", Tensor::Scalar(0.1F)}}),
            "DequantizeLinear Conv");
}

TEST(FoldConstantsTest, LeavesRandomOperators) {
  Model model =
      Must(ImportModel(TextModel("(float[2] x) => (float[2] y) { r = "
                                 "RandomNormal<shape=[2]>() y = Add(x, r) }")));
  Prepare(model);
  EXPECT_EQ(OperatorsOf(model), "RandomNormal Add");
}

TEST(RemoveNoOpsTest, RemovesIdentityAndDropoutAlsoAtTheOutput) {
  EXPECT_EQ(OnImage("a = Identity(x) r = Relu(a) d = Dropout(r) c = "
                    "Cast<to=1>(d) y = Identity(c)"),
            "Relu");
}

TEST(RemoveNoOpsTest, KeepsAnIdentityBetweenInputAndOutput) {
  EXPECT_EQ(OnImage("y = Identity(x)"), "Identity");
}

TEST(RemoveNoOpsTest, KeepsADropoutWhoseMaskIsRead) {
  EXPECT_EQ(OnImage("d, mask = Dropout(x) y = Where(mask, d, x)"),
            "Dropout Where");
}

TEST(FoldBackwardTest, FoldsBatchNormIntoEachKindOfLayer) {
  EXPECT_EQ(OnImage(absl::StrCat("a = Conv(x, w) y = ", kNorm)), "Conv");
  EXPECT_EQ(
      OnImage(absl::StrCat("a = Conv<group=2>(x, grouped, b) y = ", kNorm)),
      "Conv");
  EXPECT_EQ(OnImage(absl::StrCat(
                "a = ConvTranspose<group=2>(x, grouped, b) y = ", kNorm)),
            "ConvTranspose");
}

TEST(FoldBackwardTest, FoldsAChainOfChannelArithmetic) {
  EXPECT_EQ(OnImage("a = Conv(x, w) m = Mul(channels, a) s = Sub(m, channels) "
                    "d = Div(s, channels) y = Add(d, channels)"),
            "Conv");
}

TEST(FoldBackwardTest, LeavesSharedWeightsIntact) {
  EXPECT_EQ(OnImage(absl::StrCat("a = Conv(x, w) n = ", kNorm,
                                 " c = Conv(x, w) y = Add(n, c)")),
            "Conv Conv Add");
}

TEST(FoldBackwardTest, NotWhenTheLayersOutputIsReadElsewhere) {
  EXPECT_EQ(OnImage(absl::StrCat("a = Conv(x, w) y = ", kNorm), {},
                    ", float[N,4,4,4] a"),
            "Conv BatchNormalization");
}

TEST(FoldBackwardTest, NotAVectorAlongAnotherAxis) {
  EXPECT_EQ(OnImage("a = Conv(x, w) y = Add(a, b)"), "Conv Add");
}

TEST(FoldBackwardTest, NotAConstantDividedByTheLayer) {
  EXPECT_EQ(OnImage("a = Conv(x, w) y = Sub(channels, a)"), "Conv Sub");
}

TEST(FoldBackwardTest, NotAMask) {
  EXPECT_EQ(OnImage("a = Conv(x, w) m = Add(a, mask) y = Softmax<axis=1>(m)",
                    {{"mask", Tensor::Of<float>({4, 1, 1}, {0, 0, 0, -1e4})}}),
            "Conv Add Softmax");
}

TEST(FoldForwardTest, FoldsWhollyIntoAnUnpaddedConv) {
  EXPECT_EQ(OnImage(absl::StrCat("a = Relu(x) n = ", kNorm,
                                 " y = Conv<group=2>(n, grouped, b)")),
            "Relu Conv");
}

TEST(FoldForwardTest, KeepsTheShiftBeforeAPaddedConv) {
  EXPECT_EQ(OnImage(absl::StrCat("a = Relu(x) n = ", kNorm,
                                 " y = Conv<pads=[1,0,0,1]>(n, w)")),
            "Relu Add Conv");
  EXPECT_EQ(OnImage(absl::StrCat("a = Relu(x) n = ", kNorm,
                                 R"( y = Conv<auto_pad="SAME_UPPER">(n, w))")),
            "Relu Add Conv");
}

TEST(FoldForwardTest, DropsAShiftOfZero) {
  const Tensor zeros = Tensor::Vector(std::vector(4, 0.0F));
  EXPECT_EQ(OnImage(absl::StrCat("a = Relu(x) n = ", kNorm,
                                 " y = Conv<pads=[1,1,1,1]>(n, w)"),
                    {{"beta", zeros}, {"mean", zeros}}),
            "Relu Conv");
}

TEST(FoldForwardTest, NotWhenTheShiftWouldDwarfTheValues) {
  EXPECT_EQ(OnImage(absl::StrCat("a = Relu(x) n = ", kNorm,
                                 " y = Conv<pads=[1,1,1,1]>(n, w)"),
                    {{"gamma", Tensor::Vector<float>({1, 1e-6, 0, 1})}}),
            "Relu BatchNormalization Conv");
}

TEST(FoldForwardTest, NotTheNormalizationOfAnInput) {
  EXPECT_EQ(OnImage(absl::StrCat("a = Neg(x) n = ", kNorm, " y = Conv(n, w)")),
            "Neg BatchNormalization Conv");
}

TEST(FoldPadTest, FoldsZerosOnSpatialAxesOnly) {
  const Constants pads = {
      {"spatial", Tensor::Vector<int64_t>({0, 0, 1, 0, 0, 0, 2, 1})},
      {"batch", Tensor::Vector<int64_t>({1, 0, 1, 1, 0, 0, 1, 1})},
      {"one", Tensor::Scalar(1.0F)}};
  EXPECT_EQ(OnImage("p = Pad(x, spatial) y = Conv<pads=[0,1,0,0]>(p, w)", pads),
            "Conv");
  EXPECT_EQ(OnImage("p = Pad(x, spatial, one) y = Conv(p, w)", pads),
            "Pad Conv");
  EXPECT_EQ(OnImage(R"(p = Pad<mode="edge">(x, spatial) y = Conv(p, w))", pads),
            "Pad Conv");
  EXPECT_EQ(OnImage("p = Pad(x, batch) y = Conv(p, w)", pads), "Pad Conv");
}

TEST(NormalizeGemmTest, FoldsAlphaBetaAndABiasOfAnyRowShape) {
  EXPECT_EQ(OnMatrix("y = Gemm<alpha=2.0, beta=0.5>(x, w, row)"), "Gemm");
  EXPECT_EQ(OnMatrix("y = Gemm<alpha=-3.0, transB=1>(x, t, one)"), "Gemm");
  EXPECT_EQ(OnMatrix("m = MatMul(x, w) y = Add(row, m)"), "Gemm");
}

TEST(NormalizeGemmTest, MovesOutWhatCannotBeFolded) {
  EXPECT_EQ(OnMatrix("y = Gemm<beta=2.0>(x, w, column)"), "Gemm Add");
  EXPECT_EQ(OnMatrix("y = Gemm<transA=1>(x, w)"), "Transpose Gemm");
  EXPECT_EQ(OnMatrix("y = Gemm<alpha=2.0, beta=3.0>(x, x, x)"),
            "Mul Mul Gemm Add");
  EXPECT_EQ(OnMatrix("y = Gemm<alpha=2.0, transA=1, transB=1>(square, x)"),
            "Gemm");
}

TEST(NormalizeGemmTest, LeavesAStackOfMatrices) {
  EXPECT_EQ(OnImage("y = MatMul(x, m)", {{"m", Random().Normal({6, 3})}}),
            "MatMul");
}

TEST(WidenHalfPrecisionTest, CastsAtTheEdgesOnly) {
  EXPECT_EQ(PreparedOperators(TextModel(
                "(float16[2,5] x) => (float16[2,5] a, float16[2,5] y) {"
                " a = MatMul(x, w) f = Cast<to=1>(a) r = Relu(f) y = "
                "Cast<to=10>(r) }",
                {{"w", *Cast(Random().Normal({5, 5}), DType::kFloat16)}})),
            "Cast Gemm Cast Relu Cast");
}

TEST(WidenHalfPrecisionTest, LeavesDoubles) {
  EXPECT_EQ(PreparedOperators(TextModel(
                "(double[2,2] x) => (double[2,2] y) { y = MatMul(x, x) }")),
            "MatMul");
}

}  // namespace
}  // namespace quantd
