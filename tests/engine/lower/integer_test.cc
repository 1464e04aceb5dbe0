// Integer arithmetic, bit for bit: rescaling against its definition, and the
// executor against ONNX Runtime.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/numeric/int128.h"
#include "absl/strings/str_cat.h"
#include "engine/graph/tensor_cast.h"
#include "engine/lower/integer/rescale.h"
#include "engine/onnx/export.h"
#include "engine/onnx/import.h"
#include "engine/runtime/executor.h"
#include "engine/tasks/quantize.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/engine/support.h"

namespace quantd {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

// Runs in ONNX Runtime what Rescale emits. `x` has a column for each ratio.
absl::StatusOr<std::vector<int32_t>> Rescaled(const std::vector<int64_t>& x,
                                              const std::vector<float>& ratios,
                                              int64_t limit,
                                              RoundingRules rules) {
  Model model =
      ImportModel(
          TextModel("(int64[N,C] x) => (int32[N,C] y) { y = Cast<to=6>(x) }"))
          .value();
  const auto [low, high] = std::ranges::minmax(x);
  const Integers input{
      "x", DType::kInt64, {low, high}, ratios, {std::ssize(ratios)}};
  Emitter emitter(model);
  std::list<Node> nodes;
  emitter.Begin(model.graph.nodes.back(), nodes);
  const absl::StatusOr<Integers> output =
      Rescale(emitter, emitter.Cast(input, Widened(DType::kInt8, input.range)),
              1, Interval::Within(limit), rules);
  if (!output.ok()) return output.status();
  model.graph.nodes.back().inputs = {output->name};
  model.graph.nodes.splice(model.graph.nodes.begin(), nodes);
  const Shape shape = {std::ssize(x) / std::ssize(ratios), std::ssize(ratios)};
  return RunAsWritten(ExportModel(model).value(), {{Tensor::Of(shape, x)}})[0]
      .tensor.ToVector<int32_t>();
}

TEST(Rescale, GivesTheKnownVectors) {
  const struct {
    float ratio;
    int32_t multiplier;
    int shift;
    int64_t x;
    int32_t upward;
    int32_t to_nearest;
  } vectors[] = {
      {0.75F, 1610612736, 0, 2, 2, 2},
      {0.75F, 1610612736, 0, -2, -1, -2},
      {0.375F, 1610612736, -1, -4, -1, -2},
      {1.5F, 1610612736, 1, -3, -4, -5},
      {0.1F, 1717986944, -3, 12345, 1235, 1235},
      {0.0019520349F, 2146285056, -9, 40000, 78, 78},
      {1.0F / 3, 1431655808, -1, 2147483647, 715827904, 715827904},
  };
  for (const auto& v : vectors) {
    EXPECT_EQ(ToFixedPoint(v.ratio).multiplier, v.multiplier);
    EXPECT_EQ(ToFixedPoint(v.ratio).shift, v.shift);
    EXPECT_THAT(Rescaled({v.x}, {v.ratio}, kMaxRescaled, {}).value(),
                ElementsAre(v.upward));
    EXPECT_THAT(Rescaled({v.x}, {v.ratio}, kMaxRescaled, {true}).value(),
                ElementsAre(v.to_nearest));
  }
  EXPECT_EQ(ToFixedPoint(0).multiplier, 0);
  EXPECT_EQ(ToFixedPoint(0).shift, 0);
}

TEST(Rescale, ShiftsByRoundForShiftAlone) {
  for (const bool away : {false, true}) {
    EXPECT_THAT(Rescaled({-6}, {0.25F}, 127, {away, true}).value(),
                ElementsAre(-1));
    EXPECT_THAT(Rescaled({-6}, {0.25F}, 127, {away, false}).value(),
                ElementsAre(-2));
  }
}

TEST(Rescale, RefusesRatiosThatMeanNothing) {
  for (const float ratio : {0.0F, -1.0F, INFINITY, NAN}) {
    EXPECT_THAT(Rescaled({1}, {ratio}, 127, {}).status().message(),
                HasSubstr("finite and positive"));
  }
}

absl::int128 ByDefinition(absl::int128 x, float ratio, RoundingRules rules) {
  const auto [multiplier, shift] = ToFixedPoint(ratio);
  const bool is_shift = multiplier == 1 << 30;
  const absl::int128 product = x * multiplier * (1LL << std::max(shift, 0));
  const int bits = 31 + std::max(-shift, 0);
  if (is_shift && !rules.round_for_shift) return product >> bits;
  const bool lower = !is_shift && rules.ties_away_from_zero && product < 0;
  return (product + (absl::int128(1) << (bits - 1)) - (lower ? 1 : 0)) >> bits;
}

TEST(Rescale, FollowsItsDefinitionAtAnySize) {
  Random random;
  for (int problem = 0; problem < 400; ++problem) {
    const int width = random.Int(2, 58);
    const int64_t limit = random.Flip() ? 127 : 32767;
    const RoundingRules rules{random.Flip(), random.Flip()};
    std::vector<float> ratios(random.Int(1, 3));
    for (float& ratio : ratios) {
      // Few digits give shifts and ties; the exponent mostly suits the width.
      const int digits = random.Flip() ? random.Int(0, 2) : 23;
      const int exponent =
          random.Flip() ? random.Int(4, 16) - width : random.Int(-70, 34);
      ratio = std::ldexp(random.Int(1 << digits, (2 << digits) - 1),
                         exponent - digits);
    }
    std::vector<int64_t> x(ratios.size() * 200);
    std::vector<int32_t> expected;
    for (int64_t& value : x) {
      const int zeros = random.Flip() ? 0 : random.Int(0, width - 1);
      value = (random.Int(INT32_MIN, INT32_MAX) * (int64_t{1} << 32)) +
              random.Int(0, INT32_MAX);
      value >>= 64 - random.Int(1, width);
      value = value >> zeros << zeros;
      const float ratio = ratios[expected.size() % ratios.size()];
      expected.push_back(static_cast<int32_t>(std::clamp<absl::int128>(
          ByDefinition(value, ratio, rules), -limit, limit)));
    }
    ASSERT_EQ(Rescaled(x, ratios, limit, rules).value(), expected) << problem;
  }
}

// Returns how many of the integer products ran on oneDNN.
int ExpectSameBits(const ModelFiles& files, const std::vector<Value>& inputs) {
  const Model model = ImportModel(files).value();
  const Executor executor(model);
  const Tensor actual = executor.Run(inputs).value()[0].Plain();
  const Tensor expected = RunAsWritten(files, inputs)[0].tensor;
  EXPECT_EQ(actual.shape(), expected.shape());
  EXPECT_TRUE(actual.bytes() == expected.bytes());
  return static_cast<int>(
      std::ranges::count_if(model.graph.nodes, [&](const Node& node) {
        return node.op.ends_with("Integer") &&
               executor.KernelName(node.name).starts_with("onednn:int8");
      }));
}

TEST(IntegerKernels, AreExactFarBeyondWhatAFloatHolds) {
  const struct {
    std::string op;
    Shape data;
    Shape weights;
    bool on_onednn = true;
  } problems[] = {
      {"ConvInteger<pads=[1,1,1,1]>", {2, 5, 6, 6}, {7, 5, 3, 3}},
      {"ConvInteger<pads=[1,1,1,1]>", {1, 300, 4, 4}, {5, 300, 3, 3}},
      {"ConvInteger<group=9,pads=[2,0,1,1]>", {1, 9, 7, 7}, {9, 1, 3, 3}},
      {"ConvInteger<group=2,strides=[2]>", {1, 2, 900}, {2, 1, 800}},
      {"MatMulInteger", {2, 3, 40}, {2, 40, 5}},
      {"MatMulInteger", {3, 3000}, {3000, 5}},
      {"MatMulInteger", {3, 20000}, {20000, 2}},
      {"MatMulInteger", {1, 200000}, {200000, 1}, false},
  };
  Random random;
  for (const auto& p : problems) {
    for (const int zero : {0, 128}) {
      SCOPED_TRACE(absl::StrCat(p.op, ShapeText(p.weights), zero));
      const int low = p.on_onednn ? 200 : 0;
      const Tensor x = random.Bytes(DType::kUint8, p.data, low, 255);
      const Tensor w = random.Bytes(DType::kUint8, p.weights, low, 255);
      if (!p.on_onednn && zero == 0) continue;  // It would leave int32.
      const Constants zeros = {{"z", Tensor::Scalar<uint8_t>(zero)}};
      const std::string rest =
          absl::StrCat(") => (int32[] y) { y = ", p.op, "(x, w, z, z) }");
      Constants constants = zeros;
      constants["w"] = w;
      EXPECT_EQ(
          ExpectSameBits(TextModel("(uint8[] x" + rest, constants), {{x}}),
          p.on_onednn);
      EXPECT_EQ(ExpectSameBits(TextModel("(uint8[] x, uint8[] w" + rest, zeros),
                               {{x}, {w}}),
                p.on_onednn && p.op == "MatMulInteger");
    }
  }
}

TEST(IntegerFormat, GivesTheSameBitsInTheExecutorAndOnnxRuntime) {
  Random random;
  const ModelFiles files = TextModel(
      R"((float[1,3,12,12] x) => (float[1,16,16] y) {
        a = Conv<pads = [1,1,1,1]>(x, w0, b)  r = Relu(a)
        p = MaxPool<kernel_shape = [2,2], strides = [2,2]>(r)
        d = Conv<group = 16, pads = [1,1,1,1]>(p, w1, b)
        s = Add(d, p)
        m = AveragePool<kernel_shape = [3,3], pads = [1,1,1,1]>(s)
        g = GlobalAveragePool(m)  e = Mul(m, g)  c = Concat<axis = 2>(e, d, p)
        f = Reshape(c, rows)  h = MatMul(f, w2)
        t = Transpose<perm = [0,2,1]>(h)  y = MatMul(h, t) })",
      {{"w0", random.Normal({16, 3, 3, 3}, 0.2F)},
       {"w1", random.Normal({16, 1, 3, 3}, 0.3F)},
       {"w2", random.Normal({108, 8}, 0.1F)},
       {"b", random.Normal({16}, 0.1F)},
       {"rows", Tensor::Vector<int64_t>({1, 16, 108})}});
  const Host host{
      [](const v1::Blob& blob) { return SharedBytes(blob.data()); }};
  for (const int bits : {8, 16}) {
    v1::QuantizeModelRequest request;
    request.mutable_model()->mutable_onnx()->set_data(files.onnx.view());
    v1::Options& options = *request.mutable_options();
    options.set_format(v1::FORMAT_INTEGER);
    options.set_partition_conversions(v1::PARTITION_CONVERSIONS_FULLY_INTEGRAL);
    options.set_random_batches(8);
    options.set_repeat(0);
    options.set_nbit_input(bits);
    options.set_nbit_weight(bits);
    const QuantizeResult result = Quantize(request, host).value();
    EXPECT_THAT(result.report.layers(0).kernel(), StartsWith("onednn:int8"));
    EXPECT_GE(ExpectSameBits(result.model.value(),
                             {{random.Uniform({1, 3, 12, 12}, -0.5F, 1.5F)}}),
              bits == 8 ? 5 : 18);
  }
}

}  // namespace
}  // namespace quantd
