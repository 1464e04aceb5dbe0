// Convolution in one to three dimensions, on channels-last data.
#include <algorithm>
#include <array>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "engine/runtime/conv_geometry.h"
#include "engine/runtime/dnnl_layer.h"
#include "engine/runtime/split_weights.h"

namespace quantd {
namespace {

using Format = dnnl::memory::format_tag;

constexpr int64_t kLeastRoundedChannels = 16;

class ConvKernel : public DnnlLayer {
 public:
  ConvKernel(FusedLayer fused, Packing packing)
      : DnnlLayer(std::move(fused), packing),
        groups_(layer().node->Get<int64_t>("group", 1)),
        split_{*layer().weights} {
    if (!layer().input_grid) return;

    const Shape& shape = layer().weights->shape();
    if (IsDepthwise(*layer().node, shape) && shape.size() < 5) {
      split_ = Split(*layer().weights, layer().weight_zero_point, 1, 127);
      needs_depthwise_kernel_ = split_.parts == 1;
    }
    if (!needs_depthwise_kernel_) {
      split_ = Split(*layer().weights, layer().weight_zero_point, 1);
    }
  }

 private:
  absl::StatusOr<Value> Compute(std::span<const Value> inputs) const override {
    const Shape shape = inputs[0].shape();
    ASSIGN_OR_RETURN(
        const Geometry geometry,
        GeometryOf(*layer().node, shape, layer().weights->shape()));
    Shape stored = geometry.output;
    std::rotate(stored.begin() + 1, stored.begin() + 2, stored.end());
    Value output{Tensor::Allocate(output_type(), stored), true};
    if (output.tensor.size() == 0) return output;

    const Value data{RepeatElements(inputs[0].ChannelsLast(), split_.parts),
                     true};
    Execute(
        shape, [&] { return Describe(data, geometry); }, data.tensor,
        split_.weights, Dense(GroupedShape(), split_.weights.type()),
        output.tensor);
    return output;
  }

  Shape GroupedShape() const {
    Shape shape = split_.weights.shape();
    if (groups_ > 1) {
      shape[0] /= groups_;
      shape.insert(shape.begin(), groups_);
    }
    return shape;
  }

  dnnl::primitive_desc Describe(const Value& data,
                                const Geometry& geometry) const {
    const Format channels_last = std::array{
        Format::nwc, Format::nhwc, Format::ndhwc}[geometry.strides.size() - 1];
    dnnl::convolution_forward::primitive_desc description(
        engine(), dnnl::prop_kind::forward_inference,
        dnnl::algorithm::convolution_direct,
        {data.shape(), TypeOf(Computed(data.tensor.type())), channels_last},
        {GroupedShape(), TypeOf(Computed(split_.weights.type())), Format::any},
        layer().bias.empty() ? Descriptor()
                             : Dense({geometry.output[1]}, DType::kFloat32),
        {geometry.output, TypeOf(output_type()), channels_last},
        geometry.strides, geometry.gaps, geometry.pads_before,
        geometry.pads_after, Attributes(groups_ > 1 ? 0b11 : 0b1));
    const auto is_wrong = [&](std::string_view kernel) {
      // For odd paddings oneDNN offers a general product, which would saturate.
      if (needs_depthwise_kernel_ && absl::StrContains(kernel, "gemm")) {
        return true;
      }
      // These can give wrong sums where a window holds only padding.
      return layer().input_grid && kernel.starts_with("brg") &&
             PadsWholeWindow(geometry);
    };
    while (is_wrong(description.impl_info_str()) && description.next_impl()) {
    }
    return description;
  }

  bool PadsWholeWindow(const Geometry& geometry) const {
    for (size_t axis = 0; axis < geometry.gaps.size(); ++axis) {
      const int64_t reach =
          (split_.weights.shape()[axis + 2] - 1) * (geometry.gaps[axis] + 1);
      if (std::max(geometry.pads_before[axis], geometry.pads_after[axis]) >
          reach) {
        return true;
      }
    }
    return false;
  }

  const int64_t groups_;
  SplitWeights split_;
  bool needs_depthwise_kernel_ = false;
};

}  // namespace

std::unique_ptr<Kernel> MakeConvKernel(FusedLayer layer, Packing packing) {
  // With few inputs to a sum, rounding them takes longer than it saves.
  if (layer.weights->shape()[1] < kLeastRoundedChannels) {
    layer.arithmetic = Arithmetic::kFloat32;
  }
  return std::make_unique<ConvKernel>(std::move(layer), packing);
}

}  // namespace quantd
