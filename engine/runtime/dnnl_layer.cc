#include "engine/runtime/dnnl_layer.h"

#include <cmath>
#include <unordered_map>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "engine/runtime/scans.h"
#include "oneapi/dnnl/dnnl_debug.h"

// <omp.h> belongs to one compiler, and the linter and the fuzzers use another.
extern "C" void omp_set_num_threads(int);

namespace quantd {
namespace {

// With ragged batches every length has its own primitive, and some their own
// weight order. The bounds keep memory from growing with the samples.
constexpr size_t kMaxCachedPrimitives = 4;
constexpr size_t kMaxPackedCopies = 2;
// oneDNN's own cache, which lets alike layers share code, holds 1,024 unless
// told.
constexpr int kMaxSharedPrimitives = 24;

void AppendActivation(const Activation& activation, dnnl::post_ops& tail) {
  using enum dnnl::algorithm;
  const auto append = [&](dnnl::algorithm algorithm) {
    tail.append_eltwise(algorithm, activation.alpha, activation.beta);
  };
  switch (activation.kind) {
    case Activation::kClamp:
      if (activation.alpha == 0 && std::isinf(activation.beta)) {
        return tail.append_eltwise(eltwise_relu, 0, 0);
      }
      return append(eltwise_clip);
    case Activation::kLeakyRelu:
      return append(eltwise_relu);
    case Activation::kSigmoid:
      return append(eltwise_logistic);
    case Activation::kTanh:
      return append(eltwise_tanh);
    case Activation::kHardSigmoid:
      return append(eltwise_hardsigmoid);
    case Activation::kHardSwish:
      return append(eltwise_hardswish);
    case Activation::kGeluErf:
      return append(eltwise_gelu_erf);
    case Activation::kGeluTanh:
      return append(eltwise_gelu_tanh);
  }
}

}  // namespace

DnnlLayer::DnnlLayer(FusedLayer layer, Packing packing)
    : layer_(std::move(layer)), packing_(packing) {
  dnnl::set_primitive_cache_capacity(kMaxSharedPrimitives);
}

absl::StatusOr<std::vector<Value>> DnnlLayer::Run(std::span<const Value> inputs,
                                                  const Observer&) const {
  const DType expected = layer_.input_grid ? DType::kUint8 : DType::kFloat32;
  if (inputs[0].tensor.type() != expected ||
      BitWidth(inputs.back().tensor.type()) != BitWidth(expected)) {
    return absl::InvalidArgumentError(
        absl::StrCat("expected ", DTypeName(expected), " operands"));
  }
  omp_set_num_threads(1);  // A setting of the calling thread.
  try {
    ASSIGN_OR_RETURN(Value output, Compute(inputs));
    return std::vector<Value>{std::move(output)};
  } catch (const dnnl::error& error) {
    return absl::InternalError(absl::StrCat("oneDNN: ", error.what()));
  }
}

std::string DnnlLayer::Name() const {
  const absl::MutexLock lock(mutex_);
  if (implementation_.empty()) return "";
  return absl::StrCat("onednn:", layer_.input_grid ? "int8" : "f32", ":",
                      implementation_);
}

void DnnlLayer::DropPackedWeights() const {
  const absl::MutexLock lock(mutex_);
  packed_.clear();
}

DType DnnlLayer::output_type() const {
  return layer_.output_grid ? DType::kUint8 : DType::kFloat32;
}

DType DnnlLayer::Computed(DType type) const {
  return type == DType::kFloat32 && layer_.arithmetic == Arithmetic::kBfloat16
             ? DType::kBfloat16
             : type;
}

dnnl::memory::data_type DnnlLayer::TypeOf(DType type) {
  using enum dnnl::memory::data_type;
  if (type == DType::kUint8) return u8;
  if (type == DType::kInt8) return s8;
  if (type == DType::kBfloat16) return bf16;
  return type == DType::kInt32 ? s32 : f32;
}

DnnlLayer::Descriptor DnnlLayer::Dense(const Shape& shape, DType type) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size() - 1; axis > 0; --axis) {
    strides[axis - 1] = strides[axis] * shape[axis];
  }
  return {shape, TypeOf(type), strides};
}

dnnl::primitive_attr DnnlLayer::Attributes(int channel_mask) const {
  dnnl::primitive_attr attributes;
  // The library's own scratchpad would tie a primitive to one thread.
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  const auto set_grid = [&](int argument, const ByteGrid& grid) {
    attributes.set_scales_mask(argument, 0);
    if (grid.zero_point != 0) attributes.set_zero_points_mask(argument, 0);
  };
  if (layer_.input_grid) {
    set_grid(DNNL_ARG_SRC, *layer_.input_grid);
    attributes.set_scales_mask(
        DNNL_ARG_WEIGHTS, layer_.weight_scales.size() > 1 ? channel_mask : 0);
  }
  if (layer_.output_grid) set_grid(DNNL_ARG_DST, *layer_.output_grid);
  if (layer_.activation) {
    dnnl::post_ops tail;
    AppendActivation(*layer_.activation, tail);
    attributes.set_post_ops(tail);
  }
  return attributes;
}

DnnlLayer::Compiled DnnlLayer::Compile(
    const Shape& key,
    const std::function<dnnl::primitive_desc()>& describe) const {
  const absl::MutexLock lock(mutex_);
  if (const auto found = compiled_.find(key); found != compiled_.end()) {
    return found->second;
  }
  if (compiled_.size() == kMaxCachedPrimitives) compiled_.clear();
  const dnnl::primitive_desc description = describe();
  // Where shapes differ in their kernels, a slow one must not be hidden.
  if (!implementation_.starts_with("ref")) {
    implementation_ = description.impl_info_str();
  }
  return compiled_[key] = {description, dnnl::primitive(description)};
}

dnnl::memory DnnlLayer::Pack(dnnl::memory weights, const Descriptor& wanted,
                             dnnl::stream& stream) const {
  if (weights.get_desc() == wanted) return weights;
  const absl::MutexLock lock(mutex_);
  for (const dnnl::memory& packed : packed_) {
    if (packed.get_desc() == wanted) return packed;
  }
  dnnl::memory packed(wanted, engine_);
  dnnl::reorder(weights, packed).execute(stream, weights, packed);
  stream.wait();
  if (layer_.weights && packing_ == Packing::kKeep) {
    if (packed_.size() == kMaxPackedCopies) packed_.erase(packed_.begin());
    packed_.push_back(packed);
  }
  return packed;
}

void DnnlLayer::Execute(const Shape& key,
                        const std::function<dnnl::primitive_desc()>& describe,
                        const Tensor& data, const Tensor& weights,
                        const Descriptor& layout, Tensor& output) const {
  const auto [description, primitive] = Compile(key, describe);
  dnnl::stream stream(engine_);
  std::unordered_map<int, dnnl::memory> arguments;
  const auto bind = [&](int argument, const Descriptor& descriptor,
                        const void* elements) {
    arguments[argument] = {descriptor, engine_, const_cast<void*>(elements)};
  };
  const auto bind_grid = [&](int argument, const ByteGrid& grid) {
    bind(DNNL_ARG_ATTR_SCALES | argument, Dense({1}, DType::kFloat32),
         &grid.scale);
    if (grid.zero_point == 0) return;
    bind(DNNL_ARG_ATTR_ZERO_POINTS | argument, Dense({1}, DType::kInt32),
         &grid.zero_point);
  };
  const Tensor scratchpad = Tensor::Allocate(
      DType::kUint8,
      {static_cast<int64_t>(description.scratchpad_desc().get_size())});
  bind(DNNL_ARG_SCRATCHPAD, description.scratchpad_desc(), scratchpad.data());
  Tensor source = data;
  if (Computed(data.type()) != data.type()) {
    source = Tensor::Allocate(DType::kBfloat16, data.shape());
    RoundToBfloat16(data.values<float>(),
                    source.mutable_values<uint16_t>().data());
  }
  bind(DNNL_ARG_SRC, description.src_desc(0), source.data());
  bind(DNNL_ARG_DST, description.dst_desc(0), output.data());
  arguments[DNNL_ARG_WEIGHTS] = Pack({layout, engine_, weights.data()},
                                     description.weights_desc(0), stream);
  if (!layer_.bias.empty()) {
    bind(DNNL_ARG_BIAS, description.weights_desc(1), layer_.bias.data());
  }
  if (layer_.input_grid) {
    bind_grid(DNNL_ARG_SRC, *layer_.input_grid);
    bind(DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS,
         Dense({std::ssize(layer_.weight_scales)}, DType::kFloat32),
         layer_.weight_scales.data());
  }
  if (layer_.output_grid) bind_grid(DNNL_ARG_DST, *layer_.output_grid);
  primitive.execute(stream, arguments);
  stream.wait();
}

std::string OneDnnVersion() {
  const dnnl::version_t& version = *dnnl::version();
  return absl::StrCat(version.major, ".", version.minor, ".", version.patch);
}

std::string OneDnnIsa() {
  return std::string(absl::StripPrefix(
      dnnl_cpu_isa2str(dnnl_get_effective_cpu_isa()), "cpu_isa_"));
}

}  // namespace quantd
