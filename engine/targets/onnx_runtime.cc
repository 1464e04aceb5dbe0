// ONNX Runtime's CPU provider, on three kinds of CPU.
#include "engine/runtime/cpu.h"
#include "engine/targets/target.h"

namespace quantd {
namespace {

// Fitted to profiles of single nodes. With AVX-512, float products are twice as
// fast as with AVX2, and all else takes about the same time.
constexpr Costs kAvx2Costs = {0.57, 10, true, 8};
constexpr Costs kVnniCosts = {0.27, 18, true, 16};

Target OnCpu(v1::Target id, std::string_view name) {
  return {
      .id = id,
      .name = name,
      .operators =
          {{Role::kProduct, OperatorSet("Conv Gemm MatMul")},
           {Role::kStorage,
            OperatorSet("ConvTranspose GRU LSTM RNN com.microsoft.Attention "
                        "com.microsoft.EmbedLayerNormalization")},
           {Role::kArithmetic,
            OperatorSet("Add AveragePool Concat GlobalAveragePool LeakyRelu "
                        "Mul Sigmoid")},
           {Role::kMovement,
            OperatorSet("DepthToSpace Expand Flatten Gather MaxPool Reshape "
                        "Resize Slice Split Squeeze Transpose Unsqueeze")}},
      .ladder = {Rung::kInteger, Rung::kDynamicRange, Rung::kWeightsOnly,
                 Rung::kFloat},
      .rounds_biases = true,
      .in_onnx_runtime = true};
}

}  // namespace

// On x86, the runtime does not fuse signed activations that have several
// readers.
Target X86() {
  Target target = OnCpu(v1::TARGET_X86, "target x86");
  target.may_saturate = true;
  target.costs = CpuSaturates() ? kAvx2Costs : kVnniCosts;
  target.runs_here = [] { return true; };
  return target;
}

Target X86Vnni() {
  Target target = OnCpu(v1::TARGET_X86_VNNI, "target x86-vnni");
  target.costs = kVnniCosts;
  target.runs_here = [] { return !CpuSaturates(); };
  return target;
}

// On Arm, its fastest kernels take them.
Target Arm64() {
  Target target = OnCpu(v1::TARGET_ARM64, "target arm64");
  target.signed_activations = true;
  target.session_mode = OrtSession::Mode::kStockSigned;
  return target;
}

}  // namespace quantd
