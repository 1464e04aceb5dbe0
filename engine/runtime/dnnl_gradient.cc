// The gradient of a convolution, on oneDNN.
#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "dnnl.hpp"
#include "engine/runtime/conv_geometry.h"
#include "engine/runtime/gradients.h"

namespace quantd {
// See dnnl_layer.cc.
extern "C" void omp_set_num_threads(int);

namespace {

using Memory = dnnl::memory;
using Format = dnnl::memory::format_tag;

// That of the Conv whose gradient a ConvTranspose computes.
absl::StatusOr<Geometry> GeometryOfTransposed(const NodeRun& run) {
  const Shape wide = run.outputs[0].shape();
  const Shape& kernel = run.inputs[1].tensor.shape();
  Node padded = run.node;
  padded.attributes["auto_pad"] = std::string("NOTSET");
  ASSIGN_OR_RETURN(Geometry geometry, GeometryOf(padded, wide, kernel));
  geometry.output = run.inputs[0].shape();
  for (size_t axis = 0; axis < geometry.strides.size(); ++axis) {
    geometry.pads_after[axis] =
        ((geometry.output[axis + 2] - 1) * geometry.strides[axis]) +
        ((kernel[axis + 2] - 1) * (geometry.gaps[axis] + 1)) + 1 -
        wide[axis + 2] - geometry.pads_before[axis];
  }
  return geometry;
}

}  // namespace

absl::StatusOr<Value> GradientOfConvInput(const NodeRun& run) try {
  const bool is_transposed = run.node.Is("ConvTranspose");
  const Tensor weights = run.inputs[1].Plain();
  const Shape input = run.inputs[0].shape();
  ASSIGN_OR_RETURN(const Geometry geometry,
                   is_transposed
                       ? GeometryOfTransposed(run)
                       : GeometryOf(run.node, input, weights.shape()));
  Shape grouped = weights.shape();
  if (const auto groups = run.node.Get<int64_t>("group", 1); groups > 1) {
    grouped[0] /= groups;
    grouped.insert(grouped.begin(), groups);
  }
  constexpr auto kFloat = Memory::data_type::f32;
  const Format layout =
      std::array{Format::nwc, Format::nhwc, Format::ndhwc}[input.size() - 3];
  const Memory::desc wide(is_transposed ? run.outputs[0].shape() : input,
                          kFloat, layout);
  const Memory::desc narrow(geometry.output, kFloat, layout);
  const Memory::desc any(grouped, kFloat, Format::any);

  omp_set_num_threads(1);
  static const auto& engine = *new dnnl::engine(dnnl::engine::kind::cpu, 0);
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  constexpr auto kDirect = dnnl::algorithm::convolution_direct;
  const dnnl::convolution_forward::primitive_desc forward(
      engine, dnnl::prop_kind::forward_training, kDirect, wide, any, narrow,
      geometry.strides, geometry.gaps, geometry.pads_before,
      geometry.pads_after, attributes);
  dnnl::primitive_desc description = forward;
  if (!is_transposed) {
    description = dnnl::convolution_backward_data::primitive_desc(
        engine, kDirect, wide, any, narrow, geometry.strides, geometry.gaps,
        geometry.pads_before, geometry.pads_after, forward, attributes);
  }

  Shape strides(grouped.size(), 1);
  for (size_t i = strides.size(); i-- > 1;) {
    strides[i - 1] = strides[i] * grouped[i];
  }
  dnnl::stream stream(engine);
  Memory plain({grouped, kFloat, strides}, engine, weights.data());
  Memory packed(description.weights_desc(0), engine);
  dnnl::reorder(plain, packed).execute(stream, plain, packed);

  Shape stored = input;
  std::rotate(stored.begin() + 1, stored.begin() + 2, stored.end());
  Value result{Tensor::Allocate(DType::kFloat32, stored), true};
  const Tensor given = run.gradients[0].ChannelsLast();
  dnnl::primitive(description)
      .execute(
          stream,
          {{is_transposed ? DNNL_ARG_SRC : DNNL_ARG_DIFF_DST,
            {is_transposed ? wide : narrow, engine, given.data()}},
           {is_transposed ? DNNL_ARG_DST : DNNL_ARG_DIFF_SRC,
            {is_transposed ? narrow : wide, engine, result.tensor.data()}},
           {DNNL_ARG_WEIGHTS, packed},
           {DNNL_ARG_SCRATCHPAD, {description.scratchpad_desc(), engine}}});
  stream.wait();
  return result;
} catch (const dnnl::error& error) {
  return absl::UnimplementedError(error.what());
}

}  // namespace quantd
