// The passes that find an operator in its decomposed form, with near misses.
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/engine/support.h"

namespace quantd {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

std::string Prepared(std::string_view nodes, std::string_view outputs = "") {
  Constants constants = {{"gamma", Random(2).Normal({8})},
                         {"beta", Random(3).Normal({8})},
                         {"last", Tensor::Vector<int64_t>({2})},
                         {"middle", Tensor::Vector<int64_t>({1})}};
  for (const auto& [name, value] :
       std::initializer_list<std::pair<const char*, float>>{
           {"zero", 0},
           {"tiny", 1e-5},
           {"cubic", 0.044715},
           {"fifth", 0.2},
           {"half", 0.5},
           {"inverse_root2", 0.70710678},
           {"tanh_scale", 0.79788456},
           {"one", 1},
           {"root2", 1.41421356},
           {"two", 2},
           {"three", 3},
           {"six", 6}}) {
    constants[name] = Tensor::Scalar(value);
  }
  return PreparedOperators(
      TextModel(absl::StrCat("(float[N,8,8] x) => (float[N,8,8] y", outputs,
                             ") {", nodes, "}"),
                constants));
}

TEST(HardSigmoidTest, FindsBothForms) {
  EXPECT_EQ(
      Prepared("m = Mul(fifth, x) a = Add(m, half) y = Clip(a, zero, one)"),
      "HardSigmoid");
  EXPECT_EQ(
      Prepared("a = Add(x, three) c = Clip(a, zero, six) y = Div(c, six)"),
      "HardSigmoid");
}

TEST(HardSigmoidTest, NotWithOtherBounds) {
  EXPECT_EQ(
      Prepared("m = Mul(x, fifth) a = Add(m, half) y = Clip(a, zero, half)"),
      "Mul Add Clip");
  EXPECT_EQ(
      Prepared("m = Mul(x, fifth) a = Add(m, half) y = Clip(a, fifth, one)"),
      "Mul Add Clip");
  EXPECT_EQ(
      Prepared("a = Add(x, three) c = Clip(a, zero, six) y = Div(c, three)"),
      "Add Clip Div");
}

TEST(HardSigmoidTest, NotWhenAStepIsAnOutput) {
  EXPECT_EQ(
      Prepared("a = Add(x, half) y = Clip(a, zero, one)", ", float[N,8,8] a"),
      "Add Clip");
}

TEST(HardSwishTest, FindsItWhereverTheDivisionIs) {
  constexpr std::string_view kGate =
      "a = Add(x, three) c = Clip(a, zero, six) ";
  EXPECT_EQ(Prepared(absl::StrCat(kGate, "m = Mul(x, c) y = Div(m, six)")),
            "HardSwish");
  EXPECT_EQ(Prepared(absl::StrCat(kGate, "d = Div(c, six) y = Mul(d, x)")),
            "HardSwish");
  EXPECT_EQ(Prepared("h = HardSigmoid<alpha=0.16666667>(x) y = Mul(x, h)"),
            "HardSwish");
}

TEST(HardSwishTest, NotWithAnotherSlopeOrAnotherOperand) {
  EXPECT_EQ(Prepared("h = HardSigmoid(x) y = Mul(x, h)"), "HardSigmoid Mul");
  EXPECT_EQ(
      Prepared("h = HardSigmoid<alpha=0.16666667>(x) n = Neg(x) y = Mul(n, h)"),
      "HardSigmoid Neg Mul");
}

TEST(GeluTest, FindsTheErfFormInAnyBracketing) {
  EXPECT_EQ(Prepared("d = Div(x, root2) e = Erf(d) a = Add(e, one) m = Mul(x, "
                     "a) y = Mul(m, half)"),
            "Gelu");
  EXPECT_EQ(Prepared("h = Mul(half, x) d = Mul(x, inverse_root2) e = Erf(d) a "
                     "= Add(one, e) y = Mul(h, a)"),
            "Gelu");
}

TEST(GeluTest, FindsTheTanhForm) {
  EXPECT_EQ(
      Prepared(
          "h = Mul(x, half) p = Pow(x, three) c = Mul(p, cubic) s = Add(x, c) "
          "z = Mul(s, tanh_scale) t = Tanh(z) a = Add(t, one) y = Mul(h, a)"),
      "Gelu");
}

TEST(GeluTest, NotWithAnotherConstant) {
  EXPECT_EQ(Prepared("d = Div(x, two) e = Erf(d) a = Add(e, one) m = Mul(x, a) "
                     "y = Mul(m, half)"),
            "Div Erf Add Mul Mul");
  EXPECT_THAT(
      Prepared(
          "h = Mul(x, half) p = Pow(x, two) c = Mul(p, cubic) s = Add(x, c) "
          "z = Mul(s, tanh_scale) t = Tanh(z) a = Add(t, one) y = Mul(h, a)"),
      Not(HasSubstr("Gelu")));
}

std::string Normalization(int axis, std::string_view result) {
  return absl::StrCat(
      "m = ReduceMean<axes=[", axis, "]>(x) d = Sub(x, m) p = Pow(d, two) ",
      "v = ReduceMean<axes=[", axis, "]>(p) e = Add(v, tiny) r = Sqrt(e) ",
      result, " = Div(d, r) ");
}

TEST(LayerNormTest, FindsItWithAndWithoutGainAndShift) {
  EXPECT_EQ(
      Prepared(Normalization(-1, "n") + "g = Mul(n, gamma) y = Add(beta, g)"),
      "LayerNormalization");
  EXPECT_EQ(Prepared(Normalization(2, "y")), "LayerNormalization");
}

TEST(LayerNormTest, NotOverAnotherAxisOrWithItsMeanInUse) {
  EXPECT_THAT(Prepared(Normalization(1, "y")), Not(HasSubstr("LayerNorm")));
  EXPECT_THAT(Prepared(Normalization(-1, "n") + "y = Add(n, m)"),
              Not(HasSubstr("LayerNorm")));
}

TEST(SoftmaxTest, FindsItWithAndWithoutTheMaximum) {
  EXPECT_EQ(Prepared("m = ReduceMax<axes=[-1]>(x) d = Sub(x, m) e = Exp(d) s = "
                     "ReduceSum(e, last) y = Div(e, s)"),
            "Softmax");
  EXPECT_EQ(Prepared("e = Exp(x) s = ReduceSum(e, middle) y = Div(e, s)"),
            "Softmax");
}

TEST(SoftmaxTest, KeepsAMaximumOverAnotherAxis) {
  EXPECT_EQ(Prepared("m = ReduceMax<axes=[1]>(x) d = Sub(x, m) e = Exp(d) s = "
                     "ReduceSum(e, last) y = Div(e, s)"),
            "ReduceMax Sub Softmax");
}

TEST(SoftmaxTest, NotWithTheSumOfSomethingElse) {
  EXPECT_EQ(
      Prepared("e = Exp(x) a = Abs(x) s = ReduceSum(a, last) y = Div(e, s)"),
      "Exp Abs ReduceSum Div");
}

}  // namespace
}  // namespace quantd
