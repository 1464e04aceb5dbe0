// ConvInteger and MatMulInteger, exactly.
//
// oneDNN passes every sum through a float32, which holds integers up to 2^24
// only. So weights that could take a sum beyond that are written in digits of
// a smaller base. Each digit is a product of its own, and they are added here.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "engine/graph/tensor_cast.h"
#include "engine/runtime/conv_geometry.h"
#include "engine/runtime/dnnl_kernels.h"
#include "engine/runtime/split_weights.h"

namespace quantd {
namespace {

// The most that the weights of one sum may total, times inputs of up to 255.
constexpr int64_t kMaxTotal = (1 << 24) / 255;

// weights - zero_point = the sum of planes[i] << (i * bits).
struct Digits {
  std::vector<Tensor> planes;  // int8.
  int bits;
};

// A sum runs along the middle axis of `sums`. Nothing if even bits are too
// many.
std::optional<Digits> DigitsOf(const Tensor& weights, int32_t zero_point,
                               const AxisView& sums) {
  const Tensor wide = Cast(weights, DType::kInt16).value();
  for (const int bits : {7, 4, 2, 1}) {
    Digits digits{.bits = bits};
    bool fits = true;
    for (int shift = 0, left = 1; fits && left != 0; shift += bits) {
      Tensor& plane = digits.planes.emplace_back(
          Tensor::Allocate(DType::kInt8, weights.shape()));
      const int16_t* from = wide.values<int16_t>().data();
      int8_t* to = plane.mutable_values<int8_t>().data();
      left = 0;
      for (int64_t outer = 0; fits && outer < sums.outer; ++outer) {
        std::vector<int64_t> totals(sums.inner);
        for (int64_t term = 0; term < sums.length; ++term) {
          for (int64_t& total : totals) {
            const int weight = *from++ - zero_point;
            const int rest = std::abs(weight) >> shift;
            const int digit = rest & ((1 << bits) - 1);
            *to++ = static_cast<int8_t>(weight < 0 ? -digit : digit);
            total += digit;
            left |= rest >> bits;
          }
        }
        fits = std::ranges::max(totals) <= kMaxTotal;
      }
    }
    if (fits) return digits;
  }
  return std::nullopt;
}

class IntegerKernel : public Kernel {
 public:
  IntegerKernel(const Node& node, const Tensor* weights, int32_t data_zero,
                int32_t weight_zero, Packing packing,
                std::unique_ptr<Kernel> fallback)
      : is_conv_(node.Is("ConvInteger")),
        weight_zero_(weight_zero),
        fallback_(std::move(fallback)) {
    FusedLayer layer{.node = &node,
                     .input_grid = ByteGrid{1, data_zero},
                     .weight_scales = {1}};
    if (!weights) {
      computed_ = MakeMatMulKernel(std::move(layer), packing);
    } else if (const std::optional<Digits> digits = Split(*weights)) {
      bits_ = digits->bits;
      for (const Tensor& plane : digits->planes) {
        layer.weights = plane;
        constant_.push_back(is_conv_ ? MakeConvKernel(layer, packing)
                                     : MakeMatMulKernel(layer, packing));
      }
    }
  }

  absl::StatusOr<std::vector<Value>> Run(std::span<const Value> inputs,
                                         const Observer&) const override {
    std::optional<Digits> digits;
    if (computed_) digits = Split(inputs[1].Plain());
    const size_t count = digits ? digits->planes.size() : constant_.size();
    if (count == 0 || inputs[0].tensor.type() != DType::kUint8) {
      return fallback_->Run(inputs, {});
    }
    Value sum;
    for (size_t i = 0; i < count; ++i) {
      std::vector<Value> operands = {inputs[0]};
      if (digits) operands.push_back({digits->planes[i]});
      const Kernel& kernel = digits ? *computed_ : *constant_[i];
      ASSIGN_OR_RETURN(const std::vector<Value> outputs,
                       kernel.Run(operands, {}));
      const Value& part = outputs[0];
      if (i == 0) {
        sum = {Tensor::Allocate(DType::kInt32, part.tensor.shape()),
               part.channels_last};
        std::ranges::fill(sum.tensor.mutable_values<uint32_t>(), 0);
      }
      const size_t shift = i * (digits ? digits->bits : bits_);
      uint32_t* total = sum.tensor.mutable_values<uint32_t>().data();
      for (const float value : part.tensor.values<float>()) {
        *total++ += static_cast<uint32_t>(static_cast<int32_t>(value)) << shift;
      }
    }
    return std::vector{std::move(sum)};
  }

  std::string Name() const override {
    std::string name = fallback_->Name();
    if (!name.empty() || (!computed_ && constant_.empty())) return name;
    return (computed_ ? computed_ : constant_[0])->Name();
  }

 private:
  std::optional<Digits> Split(const Tensor& weights) const {
    if (weights.size() == 0 || BitWidth(weights.type()) != 8 ||
        (is_conv_ ? weights.rank() < 3 || weights.rank() > 5
                  : weights.rank() == 0)) {
      return std::nullopt;
    }
    const int64_t rows = weights.shape()[0];
    return DigitsOf(
        weights, weight_zero_,
        is_conv_ ? AxisView(Shape{rows, weights.size() / rows}, 1)
                 : AxisView(weights.shape(), std::max(0, weights.rank() - 2)));
  }

  const bool is_conv_;
  const int32_t weight_zero_;
  const std::unique_ptr<Kernel> fallback_;
  std::unique_ptr<Kernel> computed_;  // For weights that are not constant.
  std::vector<std::unique_ptr<Kernel>> constant_;  // Or one for each digit.
  int bits_ = 0;
};

std::optional<int32_t> ZeroPoint(const GraphIndex& index,
                                 const std::string& value) {
  if (value.empty()) return 0;
  const Tensor* constant = index.Constant(value);
  if (!constant || constant->size() != 1 || BitWidth(constant->type()) != 8) {
    return std::nullopt;
  }
  return Cast(*constant, DType::kInt32).value().values<int32_t>()[0];
}

}  // namespace

std::unique_ptr<Kernel> MakeIntegerKernel(const GraphIndex& index,
                                          const Node& node, Packing packing,
                                          std::unique_ptr<Kernel> fallback) {
  const Tensor* weights = index.Constant(node.Input(1));
  if (!node.Is("MatMulInteger") && (!node.Is("ConvInteger") || !weights)) {
    return fallback;
  }
  if (weights && weights->rank() > 2 &&
      HasDisputedPadding(node, std::span(weights->shape()).subspan(2))) {
    return fallback;
  }
  const std::optional<int32_t> data_zero = ZeroPoint(index, node.Input(2));
  const std::optional<int32_t> weight_zero = ZeroPoint(index, node.Input(3));
  if (!data_zero || !weight_zero) return fallback;
  return std::make_unique<IntegerKernel>(
      node, weights, *data_zero, *weight_zero, packing, std::move(fallback));
}

}  // namespace quantd
