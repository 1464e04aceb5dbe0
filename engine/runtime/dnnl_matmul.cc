// Gemm, and MatMul with NumPy's rules for vectors and broadcasting.
#include <algorithm>
#include <memory>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/runtime/dnnl_layer.h"
#include "engine/runtime/split_weights.h"

namespace quantd {
namespace {

// The product as oneDNN takes it: three shapes of one rank, at least 2.
struct Problem {
  Shape left;
  Shape right;
  Shape product;
  Shape output;  // The product's shape in the model.
};

std::optional<Problem> ProblemOf(Shape left, Shape right) {
  if (left.empty() || right.empty()) return std::nullopt;
  const bool left_is_vector = left.size() == 1;
  const bool right_is_vector = right.size() == 1;
  if (right_is_vector) right.push_back(1);
  const bool one_matrix = right.size() == 2;
  const size_t rank = std::max(left.size(), right.size());
  left.insert(left.begin(), rank - left.size(), 1);
  right.insert(right.begin(), rank - right.size(), 1);
  if (left.back() != right[rank - 2]) return std::nullopt;

  Shape product = left;
  product.back() = right.back();
  for (size_t axis = 0; axis + 2 < rank; ++axis) {
    if (left[axis] == 1) product[axis] = right[axis];
    if (right[axis] != 1 && right[axis] != product[axis]) return std::nullopt;
  }
  Shape output = product;
  if (left_is_vector) output.erase(output.end() - 2);
  if (right_is_vector) output.pop_back();
  if (!one_matrix) return Problem{left, right, product, output};
  const int64_t rows = ElementCount(std::span(left).first(rank - 1));
  return Problem{{rows, left.back()},
                 {left.back(), right.back()},
                 {rows, right.back()},
                 output};
}

class MatMulKernel : public DnnlLayer {
 public:
  MatMulKernel(FusedLayer fused, Packing packing)
      : DnnlLayer(std::move(fused), packing),
        transposed_(layer().node->Get<int64_t>("transB", 0) != 0) {
    if (layer().weights) constant_ = Prepare(*layer().weights);
  }

 private:
  SplitWeights Prepare(const Tensor& right) const {
    if (!layer().input_grid) return {right};
    return Split(right, layer().weight_zero_point,
                 std::max(0, right.rank() - (transposed_ ? 1 : 2)));
  }

  absl::StatusOr<Value> Compute(std::span<const Value> inputs) const override {
    const Tensor left = inputs[0].Plain();
    const Tensor right = constant_ ? *layer().weights : inputs[1].Plain();
    Shape right_shape = right.shape();
    if (transposed_) std::ranges::reverse(right_shape);
    std::optional<Problem> problem = ProblemOf(left.shape(), right_shape);
    if (!problem) {
      return absl::InvalidArgumentError(
          absl::StrCat("cannot multiply ", ShapeText(left.shape()), " by ",
                       ShapeText(right_shape)));
    }
    Tensor output = Tensor::Allocate(output_type(), problem->output);
    if (output.size() == 0) return Value{output};

    SplitWeights weights;
    Tensor data;
    if (left.size() == 0) {
      // An empty sum equals a sum of one zero, and still has its tail to run.
      const size_t rank = problem->left.size();
      weights = {Zeros(problem->right, rank - 2, WeightType())};
      data = Zeros(problem->left, rank - 1, left.type());
    } else {
      weights = constant_ ? *constant_ : Prepare(right);
      data = RepeatElements(left, weights.parts);
    }
    problem->left.back() = data.shape().back();
    problem->right.end()[-2] = problem->left.back();

    const Descriptor layout =
        transposed_ ? Descriptor(problem->right, TypeOf(WeightType()),
                                 dnnl::memory::format_tag::ba)
                    : Dense(problem->right, WeightType());
    Shape key = problem->left;
    key.insert(key.end(), problem->right.begin(), problem->right.end());
    Execute(
        key, [&] { return Describe(*problem, data.type(), layout); }, data,
        weights.weights, layout, output);
    return Value{output};
  }

  DType WeightType() const {
    return layer().input_grid ? DType::kInt8 : DType::kFloat32;
  }

  static Tensor Zeros(Shape shape, size_t summed_axis, DType type) {
    shape[summed_axis] = 1;
    return Tensor::Zeros(std::move(shape), type);
  }

  dnnl::primitive_desc Describe(const Problem& problem, DType data_type,
                                const Descriptor& layout) const {
    const bool pack = constant_ && packing() == Packing::kKeep;
    return dnnl::matmul::primitive_desc(
        engine(), Dense(problem.left, Computed(data_type)),
        pack ? Descriptor(problem.right, TypeOf(Computed(WeightType())),
                          dnnl::memory::format_tag::any)
             : layout,
        layer().bias.empty() ? Descriptor()
                             : Dense({1, problem.right[1]}, DType::kFloat32),
        Dense(problem.product, output_type()), Attributes(0b10));
  }

  const bool transposed_;
  std::optional<SplitWeights> constant_;
};

}  // namespace

std::unique_ptr<Kernel> MakeMatMulKernel(FusedLayer layer, Packing packing) {
  // Only packed weights are rounded once for all runs.
  if (!layer.weights || packing != Packing::kKeep) {
    layer.arithmetic = Arithmetic::kFloat32;
  }
  return std::make_unique<MatMulKernel>(std::move(layer), packing);
}

}  // namespace quantd
