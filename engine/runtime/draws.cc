#include "engine/runtime/draws.h"

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numbers>
#include <span>

#include "absl/base/no_destructor.h"
#include "engine/onnx/shared_draws.h"
#include "onnxruntime/core/session/onnxruntime_cxx_api.h"

namespace quantd {
namespace {

thread_local uint64_t current_sample = 0;

// SplitMix64.
uint64_t Mix(uint64_t state, uint64_t value) {
  state += (value + 1) * 0x9E3779B97F4A7C15;
  state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9;
  state = (state ^ (state >> 27)) * 0x94D049BB133111EB;
  return state ^ (state >> 31);
}

struct DrawKernel {
  void Compute(OrtKernelContext* raw) const {
    const Ort::KernelContext context(raw);
    const Ort::ConstValue sizes = context.GetInput(0);
    const std::span shape(sizes.GetTensorData<int64_t>(),
                          sizes.GetTensorTypeAndShapeInfo().GetElementCount());
    auto* next = context.GetOutput(0, shape.data(), shape.size())
                     .GetTensorMutableData<float>();
    Fill(Mix(seed, current_sample), shape, next);
  }

  // By each index, so that a longer sequence starts with the same numbers.
  void Fill(uint64_t state, std::span<const int64_t> shape,
            float*& next) const {
    if (!shape.empty()) {
      for (int64_t i = 0; i < shape[0]; ++i) {
        Fill(Mix(state, i), shape.subspan(1), next);
      }
      return;
    }
    const double first = std::ldexp(static_cast<double>(state >> 40), -24);
    const double second =
        std::ldexp(static_cast<double>(state & 0xFFFFFF), -24);
    *next++ = static_cast<float>(
        is_normal ? std::sqrt(-2 * std::log(1 - first)) *
                        std::cos(2 * std::numbers::pi * second)
                  : first);
  }

  uint64_t seed;
  bool is_normal;
};

// ONNX Runtime finds these members by their names.
// NOLINTBEGIN(readability-convert-member-functions-to-static)
struct DrawOperator : Ort::CustomOpBase<DrawOperator, DrawKernel> {
  void* CreateKernel(const OrtApi& /*api*/, const OrtKernelInfo* raw) const {
    const Ort::ConstKernelInfo info(raw);
    return new DrawKernel{
        static_cast<uint64_t>(info.GetAttribute<int64_t>("seed")),
        info.GetAttribute<int64_t>("normal") != 0};
  }
  const char* GetName() const { return kDrawOperator; }
  size_t GetInputTypeCount() const { return 1; }
  ONNXTensorElementDataType GetInputType(size_t /*index*/) const {
    return ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64;
  }
  size_t GetOutputTypeCount() const { return 1; }
  ONNXTensorElementDataType GetOutputType(size_t /*index*/) const {
    return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
  }
};
// NOLINTEND(readability-convert-member-functions-to-static)

}  // namespace

void DrawFor(uint64_t sample) { current_sample = sample; }

void AddDrawOperator(Ort::SessionOptions& options) {
  static const absl::NoDestructor<Ort::CustomOpDomain> domain([] {
    Ort::CustomOpDomain made(kDrawDomain);
    made.Add(new DrawOperator);
    return made;
  }());
  options.Add(*domain);
}

}  // namespace quantd
