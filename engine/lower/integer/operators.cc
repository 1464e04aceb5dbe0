#include "engine/lower/integer/operators.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "engine/base/invalid.h"
#include "engine/encoding/encoding.h"
#include "engine/graph/operators.h"
#include "engine/graph/tensor_cast.h"
#include "engine/lower/integer/pools.h"
#include "engine/lower/integer/products.h"
#include "engine/runtime/value.h"

namespace quantd {
namespace {

// Leaves int64 room for sums and rounding.
constexpr double kMaxConstant = 0x1p59;
// What will be rounded again is first rounded this many times more finely.
constexpr int kRefinement = 256;

absl::Status NoIntegerForm() { return Invalid("it has no integer form"); }

// The real magnitude that integers or a grid can reach.
double ReachOf(const Integers& x) {
  return static_cast<double>(x.range.magnitude()) * x.scales[0];
}
double ReachOf(const Grid* grid) {
  return grid ? static_cast<double>(grid->max) * grid->scales[0]
              : std::numeric_limits<double>::infinity();
}

class Lowering {
 public:
  Lowering(Emitter& emitter, const GraphIndex& index,
           const Arithmetic& arithmetic, const IntegerLayer& layer)
      : emitter_(emitter),
        index_(index),
        arithmetic_(arithmetic),
        layer_(layer),
        node_(*layer.layer.node) {}

  // For an operator with one output.
  absl::StatusOr<Integers> Compute() {
    if (Has(node_, Trait::kProduct)) {
      return Product();
    }
    if (node_.Is("Add") || node_.Is("Concat")) return Join();
    if (node_.Is("Mul")) return Multiply();
    if (!layer_.inputs[0]) return NoIntegerForm();
    const Integers& x = *layer_.inputs[0];
    if (const auto bounds = MatchClamp(index_, node_)) {
      return ClampTo(emitter_, x, *bounds);
    }
    if (node_.Is("MaxPool")) return MaxPool(emitter_, node_, x);
    if (node_.Is("AveragePool")) {
      const Grid* output = layer_.output_grid;
      const bool keeps_scale = output && output->scales[0] == x.scales[0];
      return AveragePool(emitter_, node_, x, keeps_scale ? 1 : kRefinement);
    }
    if (node_.Is("GlobalAveragePool")) {
      return GlobalAveragePool(emitter_, index_.TypeOf(node_.inputs[0]).shape,
                               x);
    }
    if (!node_.Is("DepthToSpace")) return NoIntegerForm();
    return MoveBytes(emitter_, x, [&](const std::string& bytes) {
      return emitter_.Emit(node_.op, {bytes}, node_.attributes);
    });
  }

  std::vector<Integers> Move() {
    Integers x = *layer_.inputs[0];
    if (node_.Is("Resize") && x.type == DType::kInt16) {
      x = emitter_.Cast(std::move(x), DType::kInt32);  // It has no kernel.
    }
    Node moved = node_;
    moved.inputs[0] = x.name;
    std::vector<Integers> outputs;
    for (const std::string& name : emitter_.Emit(std::move(moved)).outputs) {
      outputs.emplace_back(x).name = name;
    }
    return outputs;
  }

 private:
  // A constant operand on its grid, as int32.
  struct Weights {
    Tensor integers;
    std::vector<float> scales;
    Shape channels;  // How the scales broadcast against the weights.
  };

  absl::StatusOr<Weights> WeightsAt(size_t position) const {
    const auto& grids = layer_.choice.weights;
    const std::vector<WeightInput>& inputs = layer_.layer.weights;
    const auto grid =
        grids.begin() + (std::ranges::find(inputs, static_cast<int>(position),
                                           &WeightInput::position) -
                         inputs.begin());
    if (grid == grids.end()) {
      return Invalid("'", node_.inputs[position], "' has no grid");
    }
    const Tensor& floats = *index_.Constant(node_.inputs[position]);
    Weights weights{Cast(grid->Quantize(floats), DType::kInt32).value(),
                    grid->scales};
    if (grid->scales.size() > 1) {
      weights.channels =
          AlongAxis(std::ssize(grid->scales), *grid->axis, floats.rank());
    }
    return weights;
  }

  // The scales of a product, of which one factor at most has several.
  static void MultiplyScales(const std::vector<float>& scales,
                             const Shape& channels, Integers& product) {
    if (scales.size() > 1) {
      product.scales.resize(scales.size(), product.scales[0]);
      product.channels = channels;
    }
    for (size_t c = 0; c < product.scales.size(); ++c) {
      product.scales[c] *= scales[c % scales.size()];
    }
  }

  // The shape in which a value for each output channel broadcasts.
  Shape OutputChannels(int64_t count) const {
    Shape shape(node_.Is("Conv") ? *index_.RankOf(node_.inputs[1]) - 1 : 1, 1);
    shape[0] = count;
    return shape;
  }

  absl::StatusOr<Factor> FactorAt(size_t position, Integers& product) {
    const bool transposed =
        node_.Get<int64_t>(position == 0 ? "transA" : "transB", 0) != 0;
    if (std::optional<Integers> x = layer_.inputs[position]) {
      if (transposed) x->name = emitter_.Emit("Transpose", {x->name});
      MultiplyScales(x->scales, {}, product);
      return FactorOf(emitter_, *x);
    }
    ASSIGN_OR_RETURN(Weights weights, WeightsAt(position));
    if (transposed) weights.integers = TransposedMatrix(weights.integers);
    MultiplyScales(weights.scales,
                   position == 0 ? weights.channels
                                 : OutputChannels(std::ssize(weights.scales)),
                   product);
    Shape shape = weights.integers.shape();
    int summed = std::max(0, weights.integers.rank() - (position == 0 ? 1 : 2));
    if (node_.Is("Conv")) {
      shape = {shape[0], weights.integers.size() / shape[0]};
      summed = 1;
    }
    return FactorOf(emitter_, weights.integers, AxisView(shape, summed),
                    node_.inputs[position]);
  }

  absl::StatusOr<Integers> Product() {
    if (node_.Get("alpha", 1.0F) != 1 || node_.Get("beta", 1.0F) != 1) {
      return NoIntegerForm();
    }
    Integers scaled{.scales = {1}};
    ASSIGN_OR_RETURN(const Factor left, FactorAt(0, scaled));
    ASSIGN_OR_RETURN(const Factor right, FactorAt(1, scaled));
    std::optional<int64_t> terms;
    if (const auto shape = index_.TypeOf(node_.inputs[0]).shape;
        shape && !shape->empty() && shape->back() >= 0 &&
        node_.Get<int64_t>("transA", 0) == 0) {
      terms = shape->back();
    }
    ASSIGN_OR_RETURN(
        Integers sum,
        node_.Is("Conv")
            ? SumProducts(emitter_, "ConvInteger", node_.attributes, left,
                          right)
            : SumProducts(emitter_, "MatMulInteger", {}, left, right, terms));
    sum.scales = std::move(scaled.scales);
    sum.channels = std::move(scaled.channels);

    const std::string& name = layer_.layer.Bias();
    const Tensor* bias = index_.Constant(name);
    if (!bias || IsZero(*bias)) {
      return emitter_.Cast(sum, Widened(arithmetic_.sum_type, sum.range));
    }
    ASSIGN_OR_RETURN(const Tensor addend, Round(name, sum.scales));
    return Add(sum, addend.Reshaped(OutputChannels(addend.size())), name);
  }

  static bool IsZero(const Tensor& floats) {
    return std::ranges::count(floats.values<float>(), 0.0F) == floats.size();
  }

  // A constant as int64, clamped to a real `reach` first. With several scales,
  // it has an element for each.
  absl::StatusOr<Tensor> Round(
      const std::string& name, const std::vector<float>& scales,
      double reach = std::numeric_limits<double>::infinity()) const {
    const Tensor& floats = *index_.Constant(name);
    std::vector<int64_t> integers;
    for (const double value : floats.values<float>()) {
      const double steps = std::clamp(value, -reach, reach) /
                           scales[integers.size() % scales.size()];
      if (std::isnan(steps) || std::abs(steps) > kMaxConstant) {
        return Invalid("'", name, "' holds ", value,
                       ", which no integer stands for");
      }
      integers.push_back(std::llrint(steps));
    }
    return Tensor::Of(floats.shape(), integers);
  }

  // Of an int64 constant, and zero.
  static Interval RangeOf(const Tensor& integers) {
    Interval range;
    for (const int64_t value : integers.values<int64_t>()) {
      range = {std::min(range.low, value), std::max(range.high, value)};
    }
    return range;
  }

  Integers Store(const Tensor& integers, std::string_view name, DType type) {
    const Interval range = RangeOf(integers);
    type = Widened(type, range);
    return {emitter_.Constant(Cast(integers, type).value(),
                              absl::StrCat(name, "_integers")),
            type, range};
  }

  // The result has the scales of `a`.
  Integers Add(Integers a, const Integers& b) {
    const Interval range{a.range.low + b.range.low,
                         a.range.high + b.range.high};
    const DType type =
        Widened(arithmetic_.sum_type,
                Interval::Within(a.range.magnitude() + b.range.magnitude()));
    a.name = emitter_.Emit(
        "Add", {emitter_.Cast(a, type).name, emitter_.Cast(b, type).name});
    return {a.name, type, range, a.scales, a.channels};
  }

  Integers Add(const Integers& a, const Tensor& b, std::string_view name) {
    return Add(a, Store(b, name, arithmetic_.sum_type));
  }

  // Whether adding the constant changes neither values nor shape.
  bool AddsNothing(const Tensor& constant, const std::string& other) const {
    const Shape shape = index_.TypeOf(other).shape.value_or(Shape());
    return IsZero(constant) && constant.shape().size() <= shape.size() &&
           std::equal(constant.shape().rbegin(), constant.shape().rend(),
                      shape.rbegin(), [](int64_t own, int64_t wanted) {
                        return own == 1 || own == wanted;
                      });
  }

  // The finest scale among the operands of an Add or a Concat, doubled until
  // the result fits. Beyond `cutoff` a constant saturates the output anyway.
  float CommonScale(double cutoff) const {
    float scale = std::numeric_limits<float>::max();
    std::vector<double> reaches;
    for (size_t i = 0; i < layer_.inputs.size(); ++i) {
      if (const std::optional<Integers>& x = layer_.inputs[i]) {
        scale = std::min(scale, x->scales[0]);
        reaches.push_back(ReachOf(*x));
        continue;
      }
      double& reach = reaches.emplace_back();
      for (const double value :
           index_.Constant(node_.inputs[i])->values<float>()) {
        reach = std::max(reach, std::min(std::abs(value), cutoff));
      }
    }
    if (std::ranges::count(layer_.inputs, false,
                           &std::optional<Integers>::has_value) > 0) {
      const Grid* output = layer_.output_grid;
      const float wanted =
          std::min(scale, output ? output->scales[0] : scale) / kRefinement;
      while (scale > wanted) scale /= 2;
    }
    const auto needed = [&] {
      double steps = 0;
      for (const double reach : reaches) {
        const double own = std::ceil(reach / scale);
        steps = node_.Is("Add") ? steps + own : std::max(steps, own);
      }
      return steps;
    };
    while (scale > 0 && needed() > arithmetic_.sum_limit) scale *= 2;
    return scale;
  }

  // An Add or a Concat, of operands brought to one scale.
  absl::StatusOr<Integers> Join() {
    const bool adds = node_.Is("Add");
    double cutoff = ReachOf(layer_.output_grid);
    for (size_t i = 0; i < layer_.inputs.size(); ++i) {
      const std::optional<Integers>& x = layer_.inputs[i];
      if (!adds || !x) continue;
      cutoff += ReachOf(*x);
      if (!layer_.inputs[1 - i] &&
          AddsNothing(*index_.Constant(node_.inputs[1 - i]), node_.inputs[i])) {
        return *x;
      }
    }
    const float scale = CommonScale(cutoff);
    std::vector<Integers> operands;
    for (size_t i = 0; i < layer_.inputs.size(); ++i) {
      Integers& operand = operands.emplace_back();
      if (const std::optional<Integers>& x = layer_.inputs[i]) {
        ASSIGN_OR_RETURN(operand,
                         Rescale(emitter_, *x, scale,
                                 Interval::Within(arithmetic_.sum_limit),
                                 arithmetic_.rounding));
      } else {
        ASSIGN_OR_RETURN(const Tensor integers,
                         Round(node_.inputs[i], {scale}, cutoff));
        operand = Store(integers, node_.inputs[i], arithmetic_.sum_type);
        operand.scales = {scale};
      }
    }
    return adds ? Add(operands[0], operands[1]) : Concatenate(operands);
  }

  Integers Concatenate(const std::vector<Integers>& operands) {
    Integers result = operands[0];
    for (const Integers& x : operands) {
      result.range = {std::min(result.range.low, x.range.low),
                      std::max(result.range.high, x.range.high)};
      if (BitWidth(x.type) > BitWidth(result.type)) result.type = x.type;
    }
    std::vector<std::string> names;
    names.reserve(operands.size());
    for (const Integers& x : operands) {
      names.push_back(emitter_.Cast(x, result.type).name);
    }
    result.name = emitter_.Emit("Concat", names, node_.attributes);
    return result;
  }

  absl::StatusOr<Integers> Multiply() {
    Integers product{.scales = {1}};
    std::vector<Integers> factors;
    for (size_t i = 0; i < 2; ++i) {
      if (layer_.inputs[i]) {
        factors.push_back(*layer_.inputs[i]);
        MultiplyScales(factors[i].scales, {}, product);
      } else {
        ASSIGN_OR_RETURN(const Weights weights, WeightsAt(i));
        factors.push_back(Store(Cast(weights.integers, DType::kInt64).value(),
                                node_.inputs[i], DType::kInt8));
        MultiplyScales(weights.scales, weights.channels, product);
      }
    }
    product.range = Interval::Within(factors[0].range.magnitude() *
                                     factors[1].range.magnitude());
    product.type = Widened(arithmetic_.sum_type, product.range);
    product.name =
        emitter_.Emit("Mul", {emitter_.Cast(factors[0], product.type).name,
                              emitter_.Cast(factors[1], product.type).name});
    return product;
  }

  Emitter& emitter_;
  const GraphIndex& index_;
  const Arithmetic& arithmetic_;
  const IntegerLayer& layer_;
  const Node& node_;
};

}  // namespace

absl::StatusOr<std::vector<Integers>> ComputeInIntegers(
    Emitter& emitter, const GraphIndex& index, const Arithmetic& arithmetic,
    const IntegerLayer& layer) {
  Lowering lowering(emitter, index, arithmetic, layer);
  const Node& node = *layer.layer.node;
  if (layer.layer.role == Role::kMovement && layer.inputs[0] &&
      !node.Is("MaxPool") && !node.Is("DepthToSpace") &&
      !MatchClamp(index, node)) {
    return lowering.Move();
  }
  ASSIGN_OR_RETURN(Integers output, lowering.Compute());
  return std::vector<Integers>{std::move(output)};
}

Integers ClampTo(Emitter& emitter, Integers x, Bounds bounds) {
  std::vector<Interval> limits;
  for (const double scale : x.scales) {
    const auto steps = [&](float bound) {
      return static_cast<int64_t>(std::clamp(bound / scale, -0x1p62, 0x1p62));
    };
    limits.push_back({steps(bounds.low), steps(bounds.high)});
  }
  return Clamp(emitter, std::move(x), limits);
}

}  // namespace quantd
