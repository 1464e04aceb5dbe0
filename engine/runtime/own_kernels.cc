#include "engine/runtime/own_kernels.h"

#include <algorithm>
#include <atomic>
#include <limits>
#include <optional>
#include <utility>

#include "absl/status/status_macros.h"
#include "engine/runtime/conv_geometry.h"
#include "engine/runtime/scans.h"

namespace quantd {
namespace {

constexpr char kName[] = "quantd";

// NaN stays NaN.
float Rectified(float value) { return value < 0 ? 0 : value; }

class AddReluKernel : public Kernel {
 public:
  explicit AddReluKernel(std::unique_ptr<Kernel> add) : add_(std::move(add)) {}

  absl::StatusOr<std::vector<Value>> Run(
      std::span<const Value> inputs, const Observer& observer) const override {
    has_run_ = true;
    const Value& left = inputs[0];
    const Value& right = inputs[1];
    if (left.channels_last != right.channels_last ||
        left.tensor.shape() != right.tensor.shape() ||
        left.tensor.type() != DType::kFloat32 ||
        right.tensor.type() != DType::kFloat32) {
      ASSIGN_OR_RETURN(std::vector<Value> sum, add_->Run(inputs, observer));
      for (float& x : sum[0].tensor.mutable_values<float>()) x = Rectified(x);
      return sum;
    }
    Tensor sum = Tensor::Allocate(DType::kFloat32, left.tensor.shape());
    const float* first = left.tensor.values<float>().data();
    const float* second = right.tensor.values<float>().data();
    float* to = sum.mutable_values<float>().data();
    const int64_t size = sum.size();
#pragma omp simd
    for (int64_t i = 0; i < size; ++i) to[i] = Rectified(first[i] + second[i]);
    return std::vector<Value>{{std::move(sum), left.channels_last}};
  }

  std::string Name() const override { return has_run_ ? kName : ""; }

 private:
  const std::unique_ptr<Kernel> add_;
  mutable std::atomic<bool> has_run_ = false;
};

class IntegerAddKernel : public Kernel {
 public:
  IntegerAddKernel(BetweenGrids grids, std::unique_ptr<Kernel> add)
      : grids_(std::move(grids)), add_(std::move(add)) {}

  absl::StatusOr<std::vector<Value>> Run(
      std::span<const Value> inputs, const Observer& observer) const override {
    has_run_ = true;
    const Value& left = inputs[0];
    const Value& right = inputs[1];
    if (left.shape() != right.shape()) return Broadcast(inputs, observer);
    const Tensor others =
        left.channels_last ? right.ChannelsLast() : right.Plain();
    Tensor sum = Tensor::Allocate(DType::kUint8, left.tensor.shape());
    AddOnGrids(left.tensor.values<uint8_t>(), grids_.input_grids[0],
               others.values<uint8_t>(), grids_.input_grids[1],
               sum.mutable_values<uint8_t>().data(), grids_.output_grid);
    return std::vector<Value>{{std::move(sum), left.channels_last}};
  }

  std::string Name() const override { return has_run_ ? kName : ""; }

 private:
  absl::StatusOr<std::vector<Value>> Broadcast(std::span<const Value> inputs,
                                               const Observer& observer) const {
    std::vector<Value> floats;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const ByteGrid grid = grids_.input_grids[i];
      floats.push_back(
          {Tensor::Allocate(DType::kFloat32, inputs[i].tensor.shape()),
           inputs[i].channels_last});
      std::ranges::transform(
          inputs[i].tensor.values<uint8_t>(),
          floats[i].tensor.mutable_values<float>().begin(),
          [&](int step) { return grid.scale * (step - grid.zero_point); });
    }
    ASSIGN_OR_RETURN(std::vector<Value> sum, add_->Run(floats, observer));
    Tensor rounded = Tensor::Allocate(DType::kUint8, sum[0].tensor.shape());
    RoundToGrid(sum[0].tensor.values<float>(),
                rounded.mutable_values<uint8_t>().data(), grids_.output_grid);
    sum[0].tensor = std::move(rounded);
    return sum;
  }

  const BetweenGrids grids_;
  const std::unique_ptr<Kernel> add_;
  mutable std::atomic<bool> has_run_ = false;
};

// Takes float32 or uint8 images that have their channels last.
class MaxPoolKernel : public Kernel {
 public:
  MaxPoolKernel(const Node& node, std::unique_ptr<Kernel> fallback)
      : node_(node),
        window_(node.Get("kernel_shape", Shape())),
        fallback_(std::move(fallback)) {}

  absl::StatusOr<std::vector<Value>> Run(
      std::span<const Value> inputs, const Observer& observer) const override {
    const std::optional<Geometry> geometry = GeometryFor(inputs[0]);
    if (!geometry) return fallback_->Run(inputs, observer);
    has_run_ = true;
    const Tensor& images = inputs[0].tensor;
    return std::vector<Value>{{images.type() == DType::kUint8
                                   ? Pooled<uint8_t>(images, *geometry)
                                   : Pooled<float>(images, *geometry),
                               /*channels_last=*/true}};
  }

  std::string Name() const override {
    return has_run_ ? kName : fallback_->Name();
  }

 private:
  std::optional<Geometry> GeometryFor(const Value& input) const {
    if (!input.channels_last ||
        (input.tensor.type() != DType::kFloat32 &&
         input.tensor.type() != DType::kUint8) ||
        window_.size() != 2 || node_.outputs.size() != 1 ||
        node_.Get<int64_t>("ceil_mode", 0) != 0 ||
        node_.Get<std::string>("auto_pad", "NOTSET") != "NOTSET") {
      return std::nullopt;
    }
    const Shape shape = input.shape();
    absl::StatusOr<Geometry> geometry =
        GeometryOf(node_, shape, {shape[1], shape[1], window_[0], window_[1]});
    if (!geometry.ok() || geometry->gaps != Shape{0, 0}) return std::nullopt;
    return *std::move(geometry);
  }

  template <typename T>
  Tensor Pooled(const Tensor& images, const Geometry& geometry) const {
    const Shape& sizes = geometry.output;
    Tensor pooled = Tensor::Allocate(images.type(),
                                     {sizes[0], sizes[2], sizes[3], sizes[1]});
    T* to = pooled.mutable_values<T>().data();
    for (int64_t image = 0; image < sizes[0]; ++image) {
      for (int64_t y = 0; y < sizes[2]; ++y) {
        for (int64_t x = 0; x < sizes[3]; ++x, to += sizes[1]) {
          Pool(images, image,
               (y * geometry.strides[0]) - geometry.pads_before[0],
               (x * geometry.strides[1]) - geometry.pads_before[1], to);
        }
      }
    }
    return pooled;
  }

  // The window whose corner is at `top` and `left`, perhaps in the padding.
  template <typename T>
  void Pool(const Tensor& images, int64_t image, int64_t top, int64_t left,
            T* to) const {
    const int64_t height = images.shape()[1];
    const int64_t width = images.shape()[2];
    const int64_t channels = images.shape()[3];
    std::fill_n(to, channels, std::numeric_limits<T>::lowest());
    for (int64_t y = std::max<int64_t>(top, 0);
         y < std::min(top + window_[0], height); ++y) {
      for (int64_t x = std::max<int64_t>(left, 0);
           x < std::min(left + window_[1], width); ++x) {
        const T* from = images.values<T>().data() +
                        (((((image * height) + y) * width) + x) * channels);
#pragma omp simd
        for (int64_t c = 0; c < channels; ++c) {
          to[c] = from[c] > to[c] ? from[c] : to[c];
        }
      }
    }
  }

  const Node& node_;
  const Shape window_;
  const std::unique_ptr<Kernel> fallback_;
  mutable std::atomic<bool> has_run_ = false;
};

}  // namespace

std::unique_ptr<Kernel> MakeAddReluKernel(std::unique_ptr<Kernel> fallback) {
  return std::make_unique<AddReluKernel>(std::move(fallback));
}

std::unique_ptr<Kernel> MakeIntegerAddKernel(const BetweenGrids& grids,
                                             std::unique_ptr<Kernel> fallback) {
  return std::make_unique<IntegerAddKernel>(grids, std::move(fallback));
}

std::unique_ptr<Kernel> MakeMaxPoolKernel(const Node& node,
                                          std::unique_ptr<Kernel> fallback) {
  return std::make_unique<MaxPoolKernel>(node, std::move(fallback));
}

}  // namespace quantd
