// The oneDNN kernels against plain loops, on seeded random problems.
#include <algorithm>
#include <cmath>
#include <functional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/graph/tensor_cast.h"
#include "engine/runtime/executor.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/engine/support.h"
#include "tests/status_matchers.h"

namespace quantd {
namespace {

using ::testing::StartsWith;

constexpr int kProblems = 150;

struct Array {
  explicit Array(Shape sizes)
      : shape(std::move(sizes)), values(ElementCount(shape)) {}
  Array(const Tensor& tensor, int zero_point)
      : shape(tensor.shape()),
        values(Cast(tensor, DType::kFloat64)->ToVector<double>()) {
    for (double& value : values) value -= zero_point;
  }

  // An axis of size 1 is broadcast.
  double& operator[](const Shape& index) {
    int64_t offset = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      offset = (offset * shape[axis]) + (shape[axis] == 1 ? 0 : index[axis]);
    }
    return values[offset];
  }

  Shape shape;
  std::vector<double> values;
};

void ForEachIndex(const Shape& shape,
                  const std::function<void(const Shape&)>& visit) {
  Shape index(shape.size());
  for (int64_t left = ElementCount(shape); left > 0; --left) {
    visit(index);
    for (size_t axis = shape.size(); axis-- > 0;) {
      index[axis] = (index[axis] + 1) % shape[axis];
      if (index[axis] != 0) break;
    }
  }
}

// A node that reads "x" and "w" and writes "y", and what it should compute.
struct Problem {
  Node node;
  Shape data;
  Shape weights;
  std::function<Array(Array, Array)> reference;
};

Problem RandomConv(Random& random) {
  const int axes = random.Int(1, 3);
  const int kind = random.Int(0, 3);  // Twice plain, grouped, depthwise.
  const int64_t groups = kind < 2 ? 1 : random.Int(2, kind == 3 ? 20 : 3);
  const int64_t inputs = kind == 3 ? 1 : random.Int(1, 9);
  const int64_t outputs =
      kind == 3 ? 1 + (random.Int(0, 3) / 3) : random.Int(1, 9);
  Shape data = {random.Int(1, 2), groups * inputs};
  Shape weights = {groups * outputs, inputs};
  Shape result = {data[0], weights[0]};
  Shape strides;
  Shape dilations;
  Shape pads(2 * axes);
  for (int axis = 0; axis < axes; ++axis) {
    weights.push_back(random.Int(1, axes == 3 ? 2 : 4));
    strides.push_back(random.Int(1, 3));
    dilations.push_back(random.Int(1, 2));
    pads[axis] = random.Int(0, 2);
    pads[axis + axes] = random.Int(0, 2);
    const int64_t extent = ((weights.back() - 1) * dilations.back()) + 1;
    data.push_back(extent + random.Int(0, 12 / axes / axes));
    result.push_back(((data.back() + pads[axis] + pads[axis + axes] - extent) /
                      strides.back()) +
                     1);
  }
  const auto reference = [=](Array x, Array w) {
    Array y(result);
    ForEachIndex(result, [&](const Shape& out) {
      Shape window = weights;
      window[0] = 1;
      ForEachIndex(window, [&](Shape tap) {
        tap[0] = out[1];
        Shape in = {out[0], (out[1] / outputs * inputs) + tap[1]};
        for (int axis = 0; axis < axes; ++axis) {
          in.push_back((out[axis + 2] * strides[axis]) - pads[axis] +
                       (tap[axis + 2] * dilations[axis]));
          if (in.back() < 0 || in.back() >= data[axis + 2]) return;
        }
        y[out] += x[in] * w[tap];
      });
    });
    return y;
  };
  return {{"Conv",
           {"x", "w"},
           {"y"},
           {{"group", groups},
            {"strides", strides},
            {"dilations", dilations},
            {"pads", pads}}},
          data,
          weights,
          reference};
}

Problem RandomMatMul(Random& random) {
  const int64_t depth = random.Int(1, 70);
  const bool gemm = random.Int(0, 2) == 0;
  const bool transposed = gemm && random.Flip();
  Shape left = {random.Int(1, 9), depth};
  Shape right = {depth, random.Int(1, 40)};
  Shape result = {left[0], right[1]};
  const bool right_is_stack = !gemm && random.Flip();
  for (int axes = gemm ? 0 : random.Int(0, 2); axes > 0; --axes) {
    const int64_t size = random.Int(1, 3);
    left.insert(left.begin(), random.Flip() ? size : 1);
    if (right_is_stack) right.insert(right.begin(), random.Flip() ? size : 1);
    result.insert(result.begin(),
                  std::max(left[0], right_is_stack ? right[0] : 1));
  }
  if (transposed) std::ranges::reverse(right);
  const auto reference = [=](Array x, Array w) {
    Array y(result);
    ForEachIndex(result, [&](const Shape& out) {
      Shape in = out;
      Shape tap(out.end() - std::ssize(right), out.end());
      if (transposed) std::ranges::reverse(tap);
      for (int64_t k = 0; k < depth; ++k) {
        in.back() = tap.end()[transposed ? -1 : -2] = k;
        y[out] += x[in] * w[tap];
      }
    });
    return y;
  };
  Node node{gemm ? "Gemm" : "MatMul", {"x", "w"}, {"y"}};
  if (gemm) node.attributes["transB"] = int64_t{transposed};
  return {node, left, right, reference};
}

// Runs the nodes, which give "y", with "w" or "w8" as a constant or an input.
Tensor Execute(std::list<Node> nodes, Model model, const Tensor& data,
               const Tensor& weights, bool constant, std::string_view kernel) {
  const std::string suffix = data.type() == DType::kUint8 ? "8" : "";
  model.opsets[""] = 17;
  model.graph.nodes = std::move(nodes);
  model.graph.inputs = {{"x" + suffix}};
  model.graph.outputs = {{model.graph.nodes.back().outputs[0]}};
  model.types["w"] = {DType::kFloat32};
  std::vector<Value> inputs = {{data}};
  if (constant) {
    model.constants["w" + suffix] = weights;
  } else {
    model.graph.inputs.push_back({"w" + suffix});
    inputs.push_back({weights});
  }
  for (Node& node : model.graph.nodes) node.name = node.outputs[0];
  const Executor executor(model);
  Tensor result = Must(executor.Run(inputs))[0].Plain();
  EXPECT_THAT(executor.KernelName("y"), StartsWith(kernel));
  return result;
}

class KernelTest : public testing::TestWithParam<Problem (*)(Random&)> {
 protected:
  static void ForEachProblem(
      const std::function<void(const Problem&, Random&)>& check) {
    for (int seed = 0; seed < kProblems; ++seed) {
      Random random(seed);
      const Problem problem = GetParam()(random);
      SCOPED_TRACE(absl::StrCat("seed ", seed, ": ", ShapeText(problem.data),
                                " by ", ShapeText(problem.weights)));
      check(problem, random);
    }
  }
};

TEST_P(KernelTest, FloatMatchesPlainLoops) {
  ForEachProblem([](const Problem& problem, Random& random) {
    const Tensor data = random.Normal(problem.data);
    const Tensor weights = random.Normal(problem.weights);
    const Array expected = problem.reference({data, 0}, {weights, 0});
    const Tensor actual =
        Execute({problem.node}, {}, data, weights,
                problem.node.Is("Conv") || random.Flip(), "onednn:f32:");
    ASSERT_EQ(actual.shape(), expected.shape);
    EXPECT_THAT(Array(actual, 0).values,
                testing::Pointwise(testing::DoubleNear(1e-4), expected.values));
  });
}

// Values near the ends of the types, which saturate an unprotected kernel.
TEST_P(KernelTest, Int8IsExactOverTheFullRange) {
  ForEachProblem([](const Problem& problem, Random& random) {
    const bool constant = problem.node.Is("Conv") || random.Flip();
    const bool is_signed = constant && random.Int(0, 3) > 0;
    const Tensor data =
        random.Bytes(DType::kUint8, problem.data, random.Flip() ? 0 : 200, 255);
    const Tensor weights =
        is_signed ? random.Bytes(DType::kInt8, problem.weights,
                                 random.Flip() ? -128 : 100, 127)
                  : random.Bytes(DType::kUint8, problem.weights, 0, 255);
    const auto data_zero =
        static_cast<uint8_t>(random.Flip() ? 0 : random.Int(0, 255));
    const auto weight_zero =
        static_cast<uint8_t>(is_signed ? 0 : random.Int(0, 255));
    Model model;
    model.constants = {{"one", Tensor::Scalar(1.0F)},
                       {"xz", Tensor::Scalar(data_zero)},
                       {"wz", is_signed ? Tensor::Scalar<int8_t>(0)
                                        : Tensor::Scalar(weight_zero)}};
    const Tensor actual =
        Execute({{"DequantizeLinear", {"x8", "one", "xz"}, {"x"}},
                 {"DequantizeLinear", {"w8", "one", "wz"}, {"w"}},
                 problem.node},
                model, data, weights, constant, "onednn:int8:");
    const Array expected =
        problem.reference({data, data_zero}, {weights, weight_zero});
    ASSERT_EQ(actual.shape(), expected.shape);
    EXPECT_EQ(Array(actual, 0).values, expected.values);
  });
}

TEST_P(KernelTest, Int8FusesChannelScalesBiasClampAndRounding) {
  ForEachProblem([](const Problem& problem, Random& random) {
    const bool is_conv = problem.node.Is("Conv");
    if (!is_conv && problem.weights.size() > 2) return;  // It has no channels.
    const int64_t axis =
        is_conv || problem.node.Get<int64_t>("transB", 0) != 0 ? 0 : 1;
    const Shape channels = {problem.weights[axis]};
    const Tensor data = random.Bytes(DType::kUint8, problem.data, 0, 255);
    const Tensor weights = random.Bytes(DType::kInt8, problem.weights, -64, 64);
    const Tensor scales = random.Uniform(channels, 0.001, 0.01);
    const Tensor bias = random.Normal(channels);
    Model model;
    model.constants = {{"step", Tensor::Scalar(0.05F)},
                       {"zero", Tensor::Scalar<uint8_t>(100)},
                       {"scales", scales},
                       {"bias", bias},
                       {"low", Tensor::Scalar(-2.0F)},
                       {"high", Tensor::Scalar(20.0F)}};
    std::list<Node> nodes = {
        {"DequantizeLinear", {"x8", "step", "zero"}, {"x"}},
        {"DequantizeLinear", {"w8", "scales"}, {"w"}, {{"axis", axis}}},
        problem.node};
    if (problem.node.Is("MatMul")) {
      nodes.push_back({"Add", {"bias", "y"}, {"biased"}});
    } else {
      nodes.back().inputs.emplace_back("bias");
    }
    nodes.push_back(
        {"Clip", {nodes.back().outputs[0], "low", "high"}, {"clipped"}});
    nodes.push_back({"QuantizeLinear", {"clipped", "step", "zero"}, {"y8"}});
    Array actual(Execute(nodes, model, data, weights, true, "onednn:int8:"),
                 100);

    Array sums = problem.reference({data, 100}, {weights, 0});
    ASSERT_EQ(actual.shape, sums.shape);
    double worst = 0;
    ForEachIndex(sums.shape, [&](const Shape& index) {
      const int64_t c = is_conv ? index[1] : index.back();
      const double real = (sums[index] * 0.05 * scales.values<float>()[c]) +
                          bias.values<float>()[c];
      worst = std::max(worst, std::abs(actual[index] -
                                       std::clamp(real / 0.05, -40.0, 155.0)));
    });
    EXPECT_LT(worst, 0.501);
  });
}

INSTANTIATE_TEST_SUITE_P(, KernelTest,
                         testing::Values(RandomConv, RandomMatMul),
                         [](const auto& info) {
                           return info.index == 0 ? "Conv" : "MatMul";
                         });

}  // namespace
}  // namespace quantd
