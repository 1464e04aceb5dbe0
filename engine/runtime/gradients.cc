#include "engine/runtime/gradients.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <random>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "Eigen/Core"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "engine/graph/operators.h"
#include "engine/runtime/scans.h"
#include "engine/runtime/sgemm.h"

namespace quantd {
namespace {

using Array = Eigen::Map<Eigen::ArrayXf>;
// Fails where the rule does not cover the case.
using Gradient = absl::StatusOr<Value>;
using Rule = Gradient (*)(const NodeRun&, size_t position);

// Places travel as floats.
constexpr int64_t kMaxNumberedElements = 1 << 24;
// Of a value's magnitude, for a difference quotient.
constexpr float kNudge = 1.0F / 512;

absl::Status NotCovered() { return absl::UnimplementedError("no rule"); }

Array Of(const Tensor& tensor) {
  return {static_cast<float*>(tensor.data()), tensor.size()};
}

double SumOfSquares(const Value& value) {
  if (value.tensor.type() != DType::kFloat32) return 0;
  const std::span<const float> values = value.tensor.values<float>();
  return SumPowers(values, values).expected;
}

// Calls visit(place in `large`, place in `small`) for a shape and one that
// broadcasts to it.
template <typename Visitor>
void ForEachBroadcast(const Shape& large, Shape small, Visitor visit) {
  small.insert(small.begin(), large.size() - small.size(), 1);
  const int64_t run = large.empty() ? 1 : large.back();
  const int64_t step = large.empty() || small.back() == 1 ? 0 : 1;
  for (int64_t first = 0; first < ElementCount(large); first += run) {
    int64_t rest = first;
    int64_t source = 0;
    int64_t stride = 1;
    for (size_t axis = large.size(); axis-- > 0; rest /= large[axis]) {
      if (small[axis] > 1) source += rest % large[axis] * stride;
      stride *= small[axis];
    }
    for (int64_t i = 0; i < run; ++i) visit(first + i, source + (i * step));
  }
}

// Undoes broadcasting.
Value SummedTo(const Shape& shape, const Value& gradient) {
  if (gradient.shape() == shape) return gradient;
  const Tensor from = gradient.Plain();
  const Tensor sums = Tensor::Zeros(shape);
  ForEachBroadcast(
      from.shape(), shape,
      [to = Of(sums).data(), values = Of(from).data()](
          int64_t large, int64_t small) { to[small] += values[large]; });
  return {sums};
}

// For any operator: it is taken to pass on the same ratio of noise to signal,
// from every element alike.
Value Isotropic(const NodeRun& run, size_t position) {
  double noise = 0;
  for (size_t i = 0; i < run.gradients.size(); ++i) {
    if (run.gradients[i].empty()) continue;
    noise += SumOfSquares(run.gradients[i]) * SumOfSquares(run.outputs[i]) /
             std::max<double>(1, run.outputs[i].tensor.size());
  }
  const auto size =
      static_cast<float>(std::sqrt(noise / SumOfSquares(run.inputs[position])));
  const Tensor result = Tensor::Zeros(run.inputs[position].shape());
  std::minstd_rand random(position + 1);
  for (float& value : Of(result)) {
    if (std::isfinite(size)) value = (random() & 256) != 0 ? size : -size;
  }
  return {result};
}

// Also for rounding, whose steps are taken to even out.
Gradient Unchanged(const NodeRun& run, size_t position) {
  const Shape shape = run.inputs[position].shape();
  if (shape == run.gradients[0].shape()) return run.gradients[0];
  if (ElementCount(shape) != run.gradients[0].tensor.size()) {
    return NotCovered();
  }
  return Value{run.gradients[0].Plain().Reshaped(shape)};
}

Gradient Added(const NodeRun& run, size_t position) {
  return SummedTo(run.inputs[position].shape(), run.gradients[0]);
}

// It needs no input, which a fused kernel would not show.
Gradient Clamped(const NodeRun& run, size_t position) {
  if (position > 0) return NotCovered();
  const auto bound = [&](size_t place, float none) {
    return place < run.inputs.size() &&
                   run.inputs[place].tensor.type() == DType::kFloat32
               ? run.inputs[place].tensor.values<float>()[0]
               : none;
  };
  const float low = bound(1, run.node.Is("Relu") ? 0 : -INFINITY);
  const float high = bound(2, INFINITY);
  const Value& output = run.outputs[0];
  const Tensor given = LaidOutLike(run.gradients[0], output);
  const Tensor result = Tensor::Allocate(DType::kFloat32, given.shape());
  const float* from = Of(given).data();
  const float* values = Of(output.tensor).data();
  float* to = Of(result).data();
  const int64_t size = result.size();
#pragma omp simd
  for (int64_t i = 0; i < size; ++i) {
    const float passed = from[i];
    to[i] = values[i] > low && values[i] < high ? passed : 0;
  }
  return Value{result, output.channels_last};
}

// By a difference quotient, which serves every function of single elements.
Gradient ElementWise(const NodeRun& run, size_t position) {
  const Value& input = run.inputs[position];
  const Value& output = run.outputs[0];
  if (output.tensor.type() != DType::kFloat32) return NotCovered();
  const bool is_whole = input.shape() == output.shape();
  const Value before{is_whole ? LaidOutLike(input, output) : input.Plain(),
                     is_whole && output.channels_last};
  const float typical = Of(before.tensor).abs().mean() + 1e-20F;
  Eigen::ArrayXf nudges =
      Eigen::ArrayXf::Constant(input.tensor.size(), kNudge * typical);
  // These are steep near zero.
  const bool is_relative = run.node.Is("Log") || run.node.Is("Sqrt") ||
                           run.node.Is("Reciprocal") ||
                           (run.node.Is("Div") && position == 1);
  if (is_whole) {
    nudges = (nudges * (is_relative ? 1e-6F : 1)) +
             (kNudge * Of(before.tensor).abs());
  }
  std::vector<Value> inputs = run.inputs;
  inputs[position] = {Tensor::Zeros(before.tensor.shape()),
                      before.channels_last};
  Of(inputs[position].tensor) = Of(before.tensor) + nudges;
  ASSIGN_OR_RETURN(const std::vector<Value> nudged, run.again(inputs));
  const Tensor after = LaidOutLike(nudged[0], output);
  const Tensor given = LaidOutLike(run.gradients[0], output);
  const Tensor result = Tensor::Allocate(DType::kFloat32, given.shape());
  Of(result) = (Of(after) - Of(output.tensor)) * Of(given);
  Value sums = SummedTo(input.shape(), {result, output.channels_last});
  Of(sums.tensor) /= nudges;
  Of(sums.tensor) = Of(sums.tensor).isFinite().select(Of(sums.tensor), 0);
  return sums;
}

// Runs the node on the numbers of the input's elements, to see where each goes.
Gradient Moved(const NodeRun& run, size_t position) {
  const int64_t size = run.inputs[position].tensor.size();
  if (size >= kMaxNumberedElements ||
      (position > 0 && !run.node.Is("Concat"))) {
    return NotCovered();
  }
  std::vector<Value> inputs = run.inputs;
  for (size_t i = 0; i < (run.node.Is("Concat") ? inputs.size() : 1); ++i) {
    inputs[i] = {Tensor::Zeros(inputs[i].shape())};
  }
  // No constant that the node mixes in is likely to be among these.
  const std::span<float> numbers =
      inputs[position].tensor.mutable_values<float>();
  for (int64_t i = 0; i < size; ++i) numbers[i] = static_cast<float>(-1 - i);
  ASSIGN_OR_RETURN(const std::vector<Value> moved, run.again(inputs));
  const Tensor sums = Tensor::Zeros(run.inputs[position].shape());
  float* to = Of(sums).data();
  for (size_t i = 0; i < run.gradients.size(); ++i) {
    if (run.gradients[i].empty()) continue;
    const Tensor places = LaidOutLike(moved[i], run.gradients[i]);
    const float* from = Of(run.gradients[i].tensor).data();
    for (const float number : places.values<float>()) {
      if (number <= -1 && number >= -size && number == std::floor(number)) {
        to[static_cast<int64_t>(-1 - number)] += *from;
      }
      ++from;
    }
  }
  return Value{sums};
}

Gradient Convolved(const NodeRun& run, size_t position) {
  const int rank = run.inputs[0].tensor.rank();
  if (position > 0 || rank < 3 || rank > 5) return NotCovered();
  return GradientOfConvInput(run);
}

Gradient Multiplied(const NodeRun& run, size_t position) {
  if (position == 2) return Added(run, position);
  const Tensor left = run.inputs[0].Plain();
  const Tensor right = run.inputs[1].Plain();
  const Tensor given = run.gradients[0].Plain();
  if (left.rank() == 0 || right.rank() < 2 ||
      run.node.Get<int64_t>("transA", 0) != 0) {
    return NotCovered();
  }
  const bool is_transposed = run.node.Get<int64_t>("transB", 0) != 0;
  const int64_t depth = left.shape().back();
  const int64_t columns = given.shape().back();
  const int64_t rights = right.size() / depth / columns;
  const int64_t rows = given.size() / columns / rights;
  const int64_t lefts = left.size() / depth / rows;
  if ((lefts != rights && lefts != 1) || lefts * rows * depth != left.size()) {
    return NotCovered();
  }
  const Tensor result = Tensor::Zeros(run.inputs[position].shape());
  const float alpha = run.node.Get("alpha", 1.0F);
  for (int64_t i = 0; i < rights; ++i) {
    const auto matrix = [](const Tensor& tensor, int64_t index, int64_t height,
                           int64_t width) {
      return Matrix{Of(tensor).data() + (index * height * width), height, width,
                    width};
    };
    const Matrix gradient = matrix(given, i, rows, columns);
    const Matrix first =
        matrix(position == 0 ? result : left, i % lefts, rows, depth);
    const Matrix second = matrix(position == 0 ? right : result, i,
                                 is_transposed ? columns : depth,
                                 is_transposed ? depth : columns);
    if (position == 0) {
      (is_transposed ? AddProduct : AddProductWithTransposed)(alpha, gradient,
                                                              second, first);
    } else {
      AddTransposedProduct(alpha, is_transposed ? gradient : first,
                           is_transposed ? first : gradient, second);
    }
  }
  return Value{result};
}

Gradient Softmaxed(const NodeRun& run, size_t /*position*/) {
  const Tensor output = run.outputs[0].Plain();
  const Tensor given = run.gradients[0].Plain();
  const auto axis = static_cast<int>(run.node.Get<int64_t>("axis", -1));
  const AxisView view(output.shape(), (axis + output.rank()) % output.rank());
  const Tensor result = Tensor::Zeros(output.shape());
  for (int64_t outer = 0; outer < view.outer; ++outer) {
    const auto block = [&](const Tensor& tensor) {
      return Eigen::Map<Eigen::ArrayXXf>(
          Of(tensor).data() + (outer * view.length * view.inner), view.inner,
          view.length);
    };
    if (run.node.Is("Softmax")) {
      const Eigen::ArrayXf mean =
          (block(given) * block(output)).rowwise().sum();
      block(result) = block(output) * (block(given).colwise() - mean);
    } else {
      const Eigen::ArrayXf sum = block(given).rowwise().sum();
      block(result) = block(given) - (block(output).exp().colwise() * sum);
    }
  }
  return Value{result};
}

Gradient Normalized(const NodeRun& run, size_t position) {
  if (position > 0) return NotCovered();
  const Tensor input = run.inputs[0].Plain();
  const Tensor gains = run.inputs[1].Plain();
  const bool by_channel = run.node.Is("InstanceNormalization");
  const int64_t axis =
      by_channel
          ? 2
          : (run.node.Get<int64_t>("axis", -1) + input.rank()) % input.rank();
  const int64_t width = ElementCount(std::span(input.shape()).subspan(axis));
  if (gains.type() != DType::kFloat32 ||
      (!by_channel && gains.size() != width)) {
    return NotCovered();
  }
  const float centring = run.node.Is("RMSNormalization") ||
                                 run.node.Is("SimplifiedLayerNormalization")
                             ? 0
                             : 1;
  const Tensor given = run.gradients[0].Plain();
  const Tensor result = Tensor::Zeros(input.shape());
  for (int64_t row = 0; row < input.size() / width; ++row) {
    Eigen::ArrayXf x = Of(input).segment(row * width, width);
    Eigen::ArrayXf g = Of(given).segment(row * width, width);
    if (by_channel) {
      g *= Of(gains)[row % gains.size()];
    } else {
      g *= Of(gains);
    }
    x -= centring * x.mean();
    const float deviation =
        std::sqrt(x.square().mean() + run.node.Get("epsilon", 1e-5F));
    x /= deviation;
    Of(result).segment(row * width, width) =
        (g - (centring * g.mean()) - (x * (g * x).mean())) / deviation;
  }
  return Value{result};
}

// These add their first two inputs, and give that sum too as their fourth
// output.
Gradient AddedAndNormalized(const NodeRun& run, size_t position) {
  const Tensor first = run.inputs[0].Plain();
  if (position > 1 || run.inputs[1].shape() != first.shape()) {
    return NotCovered();
  }
  const Tensor sum = Tensor::Zeros(first.shape());
  Of(sum) = Of(first) + Of(run.inputs[1].Plain());
  const Node plain{.op = run.node.op.substr(std::string_view("Skip").size()),
                   .attributes = run.node.attributes};
  ASSIGN_OR_RETURN(
      const Value gradient,
      Normalized({plain, {{sum}, run.inputs[2]}, {}, run.gradients}, 0));
  return run.gradients.size() > 3 ? SumOfGradients(run.gradients[3], gradient)
                                  : gradient;
}

// A rotation is undone by the same one with negative sines.
Gradient Rotated(const NodeRun& run, size_t position) {
  if (position > 0) return NotCovered();
  std::vector<Value> inputs = run.inputs;
  inputs[0] = {run.gradients[0].Plain()};
  Tensor& sines = inputs[run.node.domain.empty() ? 2 : 3].tensor;
  const Tensor negated = Tensor::Zeros(sines.shape());
  Of(negated) = -Of(sines);
  sines = negated;
  ASSIGN_OR_RETURN(const std::vector<Value> back, run.again(inputs));
  return back[0];
}

Gradient Reduced(const NodeRun& run, size_t /*position*/) {
  const Shape shape = run.inputs[0].shape();
  const auto rank = std::ssize(shape);
  const Shape axes = run.inputs.size() > 1 && !run.inputs[1].empty()
                         ? run.inputs[1].tensor.ToVector<int64_t>()
                         : run.node.Get("axes", Shape());
  Shape kept = axes.empty() ? Shape(rank, 1) : shape;
  for (const int64_t axis : axes) kept[(axis + rank) % rank] = 1;
  const Tensor given = run.gradients[0].Plain();
  if (ElementCount(kept) != given.size()) return NotCovered();
  const Tensor result = Tensor::Zeros(shape);
  ForEachBroadcast(
      shape, kept,
      [to = Of(result).data(), from = Of(given).data()](
          int64_t large, int64_t small) { to[large] = from[small]; });
  if (run.node.Is("ReduceMean")) {
    Of(result) *= 1.0F * given.size() / result.size();
  }
  if (run.node.Is("ReduceL2")) {
    const Tensor norms = run.outputs[0].Plain();
    const Tensor input = run.inputs[0].Plain();
    ForEachBroadcast(
        shape, kept, [&, to = Of(result).data()](int64_t large, int64_t small) {
          to[large] *= input.values<float>()[large] /
                       std::max(norms.values<float>()[small], 1e-20F);
        });
  }
  return Value{result};
}

// Each output pixel answers for the input pixels that it covers. For a MaxPool
// that is the largest one in its window.
Gradient Resampled(const NodeRun& run, size_t position) {
  const Shape from = run.inputs[0].shape();
  const Shape to = run.outputs[0].shape();
  if (position > 0 || from.size() < 3 || from.size() > 4 || from[0] != to[0] ||
      from[1] != to[1]) {
    return NotCovered();
  }
  const bool picks = run.node.Is("MaxPool") || run.node.Is("GlobalMaxPool");
  // The first and the end of the input's indices along a spatial axis.
  const auto covered = [&](int axis,
                           int64_t index) -> std::pair<int64_t, int64_t> {
    if (axis + 2 >= std::ssize(from)) return {0, 1};
    const int64_t size = from[axis + 2];
    int64_t first = index * size / to[axis + 2];
    int64_t end = std::max(first + 1, (index + 1) * size / to[axis + 2]);
    if (run.node.Is("MaxPool")) {
      first = (index * run.node.Get("strides", Shape(2, 1))[axis]) -
              run.node.Get("pads", Shape(4, 0))[axis];
      end = first + run.node.Get("kernel_shape", Shape(2, 1))[axis];
    }
    return {std::clamp<int64_t>(first, 0, size - 1),
            std::clamp<int64_t>(end, 1, size)};
  };
  const Tensor input = run.inputs[0].ChannelsLast();
  const Tensor output = run.outputs[0].ChannelsLast();
  const Tensor given = run.gradients[0].ChannelsLast();
  const Tensor result = Tensor::Zeros(input.shape());
  const int64_t channels = from[1];
  const int64_t width = from.size() == 4 ? from[3] : 1;
  std::vector<std::pair<int64_t, int64_t>> columns(to.size() == 4 ? to[3] : 1);
  for (int64_t x = 0; x < std::ssize(columns); ++x) columns[x] = covered(1, x);
  int64_t pixel = 0;
  for (int64_t line = 0; line < to[0] * to[2]; ++line) {
    const auto [top, bottom] = covered(0, line % to[2]);
    for (const auto& [left, right] : columns) {
      const int64_t area = (bottom - top) * (right - left);
      const auto gradient = Of(given).segment(pixel * channels, channels);
      const auto largest = Of(output).segment(pixel++ * channels, channels);
      for (int64_t i = 0; i < area; ++i) {
        const int64_t y = (line / to[2] * from[2]) + top + (i / (right - left));
        const int64_t place =
            ((y * width) + left + (i % (right - left))) * channels;
        auto sum = Of(result).segment(place, channels);
        if (picks) {
          sum += gradient *
                 (Of(input).segment(place, channels) == largest).cast<float>();
        } else {
          sum += gradient / static_cast<float>(area);
        }
      }
    }
  }
  return Value{result, true};
}

Rule RuleFor(const Node& node) {
  using Set = OperatorSet;
  static const auto& rules = *new std::vector<std::pair<Set, Rule>>{
      {Set("Cast Ceil DequantizeLinear Flatten Floor Identity QuantizeLinear "
           "Reshape Round Squeeze Unsqueeze"),
       Unchanged},
      {Set("Add Sum"), Added},
      {Set("Clip Relu"), Clamped},
      {Set("Abs BatchNormalization Celu Cos Div Elu Erf Exp Gelu HardSigmoid "
           "HardSwish LeakyRelu Log Max Min Mish Mul Neg PRelu Pow Reciprocal "
           "Selu Sigmoid Sin Softplus Softsign Sqrt Sub Tanh Where "
           "com.microsoft.BiasGelu com.microsoft.FastGelu com.microsoft.Gelu "
           "com.microsoft.QuickGelu"),
       ElementWise},
      {Set("Concat DepthToSpace Expand Gather GatherElements GatherND Pad "
           "Slice "
           "SpaceToDepth Split Tile Transpose Trilu"),
       Moved},
      {Set("Conv ConvTranspose"), Convolved},
      {Set("Gemm MatMul"), Multiplied},
      {Set("LogSoftmax Softmax"), Softmaxed},
      {Set("InstanceNormalization LayerNormalization RMSNormalization "
           "SimplifiedLayerNormalization"),
       Normalized},
      {Set("com.microsoft.SkipLayerNormalization "
           "com.microsoft.SkipSimplifiedLayerNormalization"),
       AddedAndNormalized},
      {Set("com.microsoft.GroupQueryAttention "
           "com.microsoft.MultiHeadAttention"),
       GradientOfAttentionInput},
      {Set("RotaryEmbedding com.microsoft.RotaryEmbedding"), Rotated},
      {Set("ReduceL2 ReduceMean ReduceSum"), Reduced},
      {Set("AveragePool GlobalAveragePool GlobalMaxPool MaxPool Resize"),
       Resampled},
  };
  for (const auto& [operators, rule] : rules) {
    if (operators.Has(node)) return rule;
  }
  return nullptr;
}

}  // namespace

absl::StatusOr<Value> GradientOfInput(const NodeRun& run, size_t position) {
  const Rule rule = RuleFor(run.node);
  const auto is_float = [](const Value& value) {
    return value.empty() ||
           (value.tensor.type() == DType::kFloat32 && value.tensor.size() > 0);
  };
  if (rule && (rule == Moved || !run.gradients[0].empty()) &&
      (rule == Unchanged ||
       (is_float(run.inputs[position]) && is_float(run.outputs[0])))) {
    Gradient gradient = rule(run, position);
    if (gradient.ok() ? gradient->shape() == run.inputs[position].shape()
                      : absl::IsResourceExhausted(gradient.status())) {
      return gradient;
    }
  }
  return Isotropic(run, position);
}

Value SumOfGradients(const Value& one, const Value& other) {
  if (one.empty()) return other;
  const Tensor more = LaidOutLike(other, one);
  const Tensor sum = Tensor::Allocate(DType::kFloat32, more.shape());
  Of(sum) = Of(one.tensor) + Of(more);
  return {sum, one.channels_last};
}

}  // namespace quantd
