#include "engine/runtime/gradients.h"

#include <cmath>
#include <numeric>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/onnx/import.h"
#include "engine/runtime/executor.h"
#include "engine/runtime/ort_kernel.h"
#include "gtest/gtest.h"
#include "tests/engine/support.h"

namespace quantd {
namespace {

struct Case {
  std::string
      node;  // It reads x, and perhaps z and the constants, and gives y.
  Shape x;
  Shape z = {1};
  Shape w = {1};
};

double Dot(const Value& one, const Value& other) {
  const Tensor left = one.Plain();
  const Tensor right = other.Plain();
  return std::inner_product(left.values<float>().begin(),
                            left.values<float>().end(),
                            right.values<float>().begin(), 0.0);
}

Value Nudged(const Value& value, const Value& direction, float step) {
  std::vector<float> values = value.tensor.ToVector<float>();
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] += step * direction.tensor.values<float>()[i];
  }
  return {Tensor::Of(value.shape(), values)};
}

class GradientTest : public ::testing::TestWithParam<Case> {};

TEST_P(GradientTest, AgreesWithDifferencesInOnnxRuntime) {
  const Case& tried = GetParam();
  Random random;
  const ModelFiles files =
      TextModel(absl::StrCat("(float", ShapeText(tried.x), " x, float",
                             ShapeText(tried.z),
                             " z) => (float[] y) { y = ", tried.node, " }"),
                {{"w", random.Normal(tried.w)},
                 {"picks", Tensor::Vector<int64_t>({2, 0, 2})},
                 {"twice", Tensor::Vector<float>({1, 1, 2, 2})}});
  const Model model = ImportModel(files).value();
  const Executor executor(model);
  const Node& node = model.graph.nodes.back();
  const std::vector<Value> given = {{random.Uniform(tried.x, 0.2, 2)},
                                    {random.Uniform(tried.z, 0.5, 2)}};

  NodeRun run{.node = node, .outputs = executor.Run(given).value()};
  run.gradients = {{random.Normal(run.outputs[0].shape())}};
  const auto place_of = [](const std::string& name) {
    return name == "x" ? 0 : 1;
  };
  for (const std::string& input : node.inputs) {
    const bool is_given = input == "x" || input == "z";
    run.inputs.push_back(
        is_given ? given[place_of(input)]
                 : Value{input.empty() ? Tensor() : model.constants.at(input)});
  }
  run.again = [&](const std::vector<Value>& inputs) {
    return executor.Run(
        {inputs[0], node.Input(1) == "z" ? inputs[1] : given[1]});
  };

  for (size_t i = 0; i < (node.Input(1) == "z" ? 2 : 1); ++i) {
    // Along the gradient, a wrong one cannot hide among the signs.
    const Value gradient{GradientOfInput(run, i).value().Plain()};
    ASSERT_EQ(gradient.shape(), given[i].shape());
    const double length = std::sqrt(Dot(gradient, gradient));
    for (const Value& direction :
         {gradient, Value{random.Normal(gradient.shape())}}) {
      const auto step =
          static_cast<float>(0.004 / std::sqrt(Dot(direction, direction)));
      const auto at = [&](float distance) {
        std::vector<Value> inputs = given;
        inputs[i] = Nudged(given[i], direction, distance);
        return Dot(RunAsWritten(files, inputs)[0], run.gradients[0]);
      };
      EXPECT_NEAR((at(step) - at(-step)) / 2, step * Dot(gradient, direction),
                  0.004 * length * 0.02)
          << tried.node << ", input " << i;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(
    Operators, GradientTest,
    ::testing::ValuesIn(std::vector<Case>{
        {"Conv <pads = [1, 0, 1, 2], strides = [2, 1]> (x, w)",
         {2, 3, 7, 6},
         {1},
         {5, 3, 3, 3}},
        {"Conv <group = 4, dilations = [2]> (x, w)",
         {1, 4, 12},
         {1},
         {4, 1, 3}},
        {"ConvTranspose <strides = [2, 2], pads = [1, 1, 0, 0]> (x, w)",
         {1, 3, 4, 4},
         {1},
         {3, 2, 3, 3}},
        {"Gemm <transB = 1> (x, w)", {3, 8}, {1}, {5, 8}},
        {"MatMul(x, w)", {2, 3, 8}, {1}, {8, 5}},
        {"MatMul(x, z)", {2, 2, 3, 4}, {2, 2, 4, 5}},
        {"Add(x, z)", {2, 3, 4}, {3, 1}},
        {"Mul(x, z)", {2, 3, 4, 4}, {2, 3, 1, 1}},
        {"Div(x, z)", {2, 5}, {2, 5}},
        {"Log(x)", {2, 9}},
        {"HardSwish(x)", {2, 9}},
        {"Softmax <axis = 1> (x)", {2, 5, 3}},
        {"LogSoftmax(x)", {2, 5}},
        {"LayerNormalization(x, w)", {2, 3, 8}, {1}, {8}},
        {"InstanceNormalization(x, w, w)", {2, 3, 8}, {1}, {3}},
        {"ReduceMean <axes = [1], keepdims = 0> (x)", {2, 3, 4}},
        {"ReduceL2 <axes = [-1]> (x)", {2, 3, 4}},
        {"Transpose <perm = [2, 0, 1]> (x)", {2, 3, 4}},
        {"Gather <axis = 1> (x, picks)", {2, 3, 4}},
        {"Concat <axis = 1> (x, z)", {2, 3}, {2, 2}},
        {"MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, "
         "1]> (x)",
         {1, 2, 6, 6}},
        {"AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (x)",
         {1, 2, 4, 6}},
        {"GlobalAveragePool(x)", {2, 3, 4, 4}},
        {"Resize(x, \"\", twice)", {1, 2, 3, 3}},
    }));

// Of the node's first `count` inputs.
void ExpectFusedGradients(Node node, const std::vector<Value>& inputs,
                          size_t count) {
  Random random;
  node.domain = kRuntimeDomain;
  for (const Value& input : inputs) {
    node.inputs.emplace_back(input.empty() ? "" : "x");
  }
  const Model model{.opsets = {{"", kMinOpset}, {kRuntimeDomain, 1}}};
  SessionCache sessions;
  const auto kernel = MakeOrtKernel(model, node, sessions);
  NodeRun run{node, inputs, kernel->Run(inputs, {}).value()};
  run.again = [&](const std::vector<Value>& changed) {
    return kernel->Run(changed, {});
  };
  run.gradients.resize(run.outputs.size());
  run.gradients[0] = {random.Normal(run.outputs[0].shape())};
  for (size_t i = 0; i < count; ++i) {
    const Value direction = {random.Normal(inputs[i].shape())};
    const auto at = [&](float step) {
      std::vector<Value> nudged = inputs;
      nudged[i] = Nudged(inputs[i], direction, step);
      return Dot(run.again(nudged).value()[0], run.gradients[0]);
    };
    const double slope = (at(0.005) - at(-0.005)) / 0.01;
    EXPECT_NEAR(Dot(GradientOfInput(run, i).value(), direction), slope,
                0.02 + (0.01 * std::abs(slope)))
        << node.op << " " << i;
  }
}

TEST(FusedGradientTest, AgreesWithDifferencesInOnnxRuntime) {
  Random random;
  const auto rows = [&](int64_t width) {
    return Value{random.Normal({1, 6, width})};
  };
  const Value empty = {Tensor::Allocate(DType::kFloat32, {1, 2, 0, 16})};
  const Value last = {Tensor::Vector<int32_t>({5})};
  const Value total = {Tensor::Scalar<int32_t>(6)};
  const Value cosines = {random.Uniform({6, 8}, 0, 1)};
  std::vector<float> sines = cosines.tensor.ToVector<float>();
  for (float& sine : sines) sine = std::sqrt(1 - (sine * sine));
  const Node grouped{
      .op = "GroupQueryAttention",
      .outputs = {"y", "keys", "values"},
      .attributes = {{"num_heads", int64_t{4}}, {"kv_num_heads", int64_t{2}}}};
  ExpectFusedGradients(
      grouped, {rows(64), rows(32), rows(32), empty, empty, last, total}, 3);
  Node rotated = grouped;
  rotated.attributes["do_rotary"] = int64_t{1};
  ExpectFusedGradients(rotated,
                       {rows(128),
                        {},
                        {},
                        empty,
                        empty,
                        last,
                        total,
                        cosines,
                        {Tensor::Of({6, 8}, sines)}},
                       1);
  ExpectFusedGradients({.op = "MultiHeadAttention",
                        .outputs = {"y"},
                        .attributes = {{"num_heads", int64_t{2}}}},
                       {rows(32), rows(32), rows(32)}, 3);
  for (const char* op :
       {"SkipLayerNormalization", "SkipSimplifiedLayerNormalization"}) {
    ExpectFusedGradients({.op = op, .outputs = {"y"}},
                         {rows(32), rows(32), {random.Normal({32})}}, 2);
  }
}

}  // namespace
}  // namespace quantd
