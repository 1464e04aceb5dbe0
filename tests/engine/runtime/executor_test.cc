#include "engine/runtime/executor.h"

#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/onnx/import.h"
#include "engine/passes/passes.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/engine/support.h"
#include "tests/status_matchers.h"

namespace quantd {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Pair;

// Expects ONNX Runtime's result, and returns how often each value was seen.
std::map<std::string, int> RunWatching(
    const ModelFiles& files,
    const absl::flat_hash_set<std::string>& watched = {}) {
  const Model model = Must(ImportModel(files));
  const std::vector<Value> inputs = Random().InputsFor(model);
  std::map<std::string, int> seen;
  const std::vector<Value> outputs =
      Must(Executor(model, watched)
               .Run(inputs, [&](const std::string& name, const Value&) {
                 ++seen[name];
                 return absl::OkStatus();
               }));
  EXPECT_GT(SqnrDb(RunAsWritten(files, inputs), outputs), 90);
  return seen;
}

ModelFiles AfterConv(std::string_view nodes) {
  Random random;
  return TextModel(
      absl::StrCat("(float[N,3,5,4] x) => (float[N,?,?,?] y) { a = Conv(x, w) ",
                   nodes, "}"),
      {{"w", random.Normal({4, 3, 1, 1})},
       {"row", random.Normal({4})},
       {"channels", random.Normal({4, 1, 1})},
       {"scales", random.Uniform({4}, 0.01, 0.1)},
       {"zeros", random.Bytes(DType::kUint8, {4}, 100, 150)}},
      20);
}

TEST(ExecutorTest, FusesEachActivationIntoTheLayerBefore) {
  for (const char* activation :
       {"Relu", "LeakyRelu<alpha=0.3>", "Sigmoid", "Tanh", "HardSigmoid",
        "HardSwish", "Gelu", R"(Gelu<approximate="tanh">)"}) {
    SCOPED_TRACE(activation);
    const ModelFiles files =
        AfterConv(absl::StrCat("[tail] y = ", activation, "(a)"));
    RunWatching(files);
    const Model model = Must(ImportModel(files));
    const Executor executor(model);
    ASSERT_TRUE(executor.Run(Random().InputsFor(model)).ok());
    EXPECT_EQ(executor.KernelName("tail"), "");
  }
}

TEST(ExecutorTest, ShowsAWatchedValueInsteadOfFusingItAway) {
  EXPECT_THAT(RunWatching(AfterConv("y = Relu(a)"), {"x", "a"}),
              ElementsAre(Pair("a", 1), Pair("x", 1)));
}

TEST(ExecutorTest, BroadcastsRightlyOnChannelsLastData) {
  RunWatching(
      AfterConv("r = Add(a, row) c = Mul(channels, r) g = GlobalAveragePool(c) "
                "y = Sub(c, g)"));
  RunWatching(
      AfterConv("q = QuantizeLinear(a, scales, zeros) y = DequantizeLinear(q, "
                "scales, zeros)"));
}

TEST(ExecutorTest, RectifiesASumWhateverItsOperands) {
  for (const char* operands : {"a, a", "a, channels", "row, a"}) {
    const ModelFiles files =
        AfterConv(absl::StrCat("s = Add(", operands, ") y = Relu(s)"));
    RunWatching(files);
    EXPECT_THAT(RunWatching(files, {"s"}), ElementsAre(Pair("s", 1)));
  }
  RunWatching(AfterConv("s = Add(a, a) r = Relu(s) y = Sub(r, s)"));
}

TEST(ExecutorTest, PoolsChannelsLastDataUnlessTheWindowIsUnusual) {
  for (const auto& [attributes, kernel] :
       {std::pair("", "quantd"),
        {", strides=[2,1], pads=[2,0,1,1]", "quantd"},
        {", strides=[3,3], ceil_mode=1", "onnxruntime"},
        {", dilations=[1,2]", "onnxruntime"},
        {R"(, auto_pad="SAME_LOWER")", "onnxruntime"}}) {
    SCOPED_TRACE(attributes);
    const ModelFiles files = AfterConv(absl::StrCat(
        "[pool] y = MaxPool<kernel_shape=[3,2]", attributes, ">(a)"));
    RunWatching(files);
    const Model model = Must(ImportModel(files));
    const Executor executor(model);
    ASSERT_TRUE(executor.Run(Random().InputsFor(model)).ok());
    EXPECT_EQ(executor.KernelName("pool"), kernel);
  }
}

// `nodes` make s from d and e, which are dequantized.
std::string KernelBetweenGrids(std::string_view nodes) {
  Random random;
  const ModelFiles files =
      TextModel(absl::StrCat(R"((float[2,3,5,4] x) => (float[2,?,?,?] y) {
        a = Conv(x, w)  p = QuantizeLinear(a, fine, middle)  d = DequantizeLinear(p, fine, middle)
        b = Conv(x, v)  q = QuantizeLinear(b, coarse, low)  e = DequantizeLinear(q, coarse, low) )",
                             nodes, "}"),
                {{"w", random.Normal({4, 3, 1, 1})},
                 {"v", random.Normal({4, 3, 5, 4})},
                 {"fine", Tensor::Scalar(0.031F)},
                 {"coarse", Tensor::Scalar(0.077F)},
                 {"middle", Tensor::Scalar<uint8_t>(128)},
                 {"low", Tensor::Scalar<uint8_t>(90)}});
  RunWatching(files);
  const Model model = Must(ImportModel(files));
  const Executor executor(model);
  EXPECT_TRUE(executor.Run(Random().InputsFor(model)).ok());
  return executor.KernelName("tried");
}

TEST(ExecutorTest, AddsAndPoolsIntegersOnlyBetweenGrids) {
  constexpr std::string_view kToCoarse =
      " r = QuantizeLinear(s, coarse, low) y = DequantizeLinear(r, coarse, "
      "low)";
  for (const char* operands : {"d, d", "d, e"}) {
    const std::string add = absl::StrCat("[tried] s = Add(", operands, ")");
    EXPECT_EQ(KernelBetweenGrids(absl::StrCat(add, kToCoarse)), "quantd");
    EXPECT_EQ(KernelBetweenGrids(add + " y = Neg(s)"), "onnxruntime");
  }
  const std::string pool = "[tried] s = MaxPool<kernel_shape=[2,2]>(d)";
  EXPECT_EQ(KernelBetweenGrids(pool + " r = QuantizeLinear(s, fine, middle) y "
                                      "= DequantizeLinear(r, fine, middle)"),
            "quantd");
  // On another grid, the integers would stand for other values.
  KernelBetweenGrids(absl::StrCat(pool, kToCoarse));
}

TEST(ExecutorTest, PadsAutomatically) {
  for (const char* mode : {"SAME_UPPER", "SAME_LOWER", "VALID"}) {
    RunWatching(TextModel(
        absl::StrCat(
            "(float[1,2,7,6] x) => (float[1,3,?,?] y) { y = Conv<auto_pad=\"",
            mode, "\", strides=[2,3]>(x, w) }"),
        {{"w", Random().Normal({3, 2, 2, 4})}}));
  }
}

TEST(ExecutorTest, MultipliesVectorsAndEmptyMatrices) {
  RunWatching(TextModel(
      R"((float[4] v, float[2,4,4] m, float[3,0] wide, float[0,2] tall)
      => (float[2,4] a, float[2,4] b, float c, float[3,2] d) {
        a = MatMul(v, m)  b = MatMul(m, v)  c = MatMul(v, v)  d = MatMul(wide, tall) })"));
}

TEST(ExecutorTest, WatchesInsideNestedControlFlow) {
  const ModelFiles files = TextModel(
      R"((float[2,3] x) => (float[2,3] y, float[4,2,3] history) {
        y, history = Loop(four, "", x) <body = turn (int64 i, bool go, float[2,3] state)
            => (bool again, float[2,3] next, float[2,3] kept) {
          again = Identity(go)
          first = Less(i, one)
          next = If(first) <
            then_branch = start () => (float[2,3] product) { product = MatMul(state, w) },
            else_branch = later () => (float[2,3] sum) { sum = Add(state, x) }>
          kept = Neg(next)
        }>
      })",
      {{"four", Tensor::Scalar<int64_t>(4)},
       {"one", Tensor::Scalar<int64_t>(1)},
       {"w", Random().Normal({3, 3})}});
  EXPECT_THAT(RunWatching(files, {"x", "state", "product", "sum"}),
              ElementsAre(Pair("product", 1), Pair("state", 4), Pair("sum", 3),
                          Pair("x", 1)));
}

TEST(ExecutorTest, ScansAlongAnyAxisInEitherDirection) {
  const ModelFiles files = TextModel(
      R"((float[2,3] start, float[2,5,3] x) => (float[2,3] y, float[2,3,5] all) {
    y, all = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
        scan_output_axes = [-1], scan_output_directions = [1],
        body = step (float[2,3] state, float[2,3] slice) => (float[2,3] next, float[2,3] kept) {
      next = Sub(slice, state)
      kept = Tanh(next)
    }>
  })");
  EXPECT_THAT(RunWatching(files, {"next"}), ElementsAre(Pair("next", 5)));
}

TEST(ExecutorTest, NamesTheNodeThatAnInputDoesNotFit) {
  const Model model = Must(ImportModel(TextModel(
      "(float[1,C,4,4] x) => (float[1,2,4,4] y) { [stem] y = Conv(x, w) }",
      {{"w", Random().Normal({2, 3, 1, 1})}})));
  EXPECT_THAT(Executor(model).Run({{Random().Normal({1, 5, 4, 4})}}),
              FailsWith(absl::StatusCode::kInvalidArgument,
                        AllOf(HasSubstr("'stem'"), HasSubstr("[1, 5, 4, 4]"))));
}

TEST(ExecutorTest, RunsAChainOfFiftyThousandNodes) {
  constexpr int kLength = 50'000;
  std::string nodes;
  for (int i = 0; i < kLength; ++i) {
    absl::StrAppend(&nodes, "v", i + 1,
                    i % 2 == 0 ? " = Add(one, v" : " = Identity(v", i, ") ");
  }
  Model model = Must(ImportModel(TextModel(
      absl::StrCat("(float v0) => (float v", kLength, ") {", nodes, "}"),
      {{"one", Tensor::Scalar(1.0F)}})));
  Prepare(model);
  EXPECT_THAT(Must(Executor(model).Run({{Tensor::Scalar(0.0F)}}))[0]
                  .tensor.ToVector<float>(),
              ElementsAre(kLength / 2));
}

}  // namespace
}  // namespace quantd
