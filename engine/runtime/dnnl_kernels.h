// The oneDNN kernels. Each runs on the calling thread alone: the executor's
// parallelism is across samples, which keeps results the same on any core
// count.
#ifndef QUANTD_ENGINE_RUNTIME_DNNL_KERNELS_H_
#define QUANTD_ENGINE_RUNTIME_DNNL_KERNELS_H_

#include <memory>
#include <string>

#include "engine/runtime/fused_layer.h"
#include "engine/runtime/kernel.h"

namespace quantd {

// Packing weights in oneDNN's preferred order is faster but takes a copy.
enum class Packing { kKeep, kAvoid };

std::unique_ptr<Kernel> MakeConvKernel(FusedLayer layer, Packing packing);
// For Gemm and MatMul.
std::unique_ptr<Kernel> MakeMatMulKernel(FusedLayer layer, Packing packing);
// For ConvInteger and MatMulInteger, with the inputs that `fallback` takes.
// That runs any other node, and those of the two that oneDNN cannot.
std::unique_ptr<Kernel> MakeIntegerKernel(const GraphIndex& index,
                                          const Node& node, Packing packing,
                                          std::unique_ptr<Kernel> fallback);

std::string OneDnnVersion();
// The instruction set in use, such as "avx2".
std::string OneDnnIsa();

}  // namespace quantd

#endif  // QUANTD_ENGINE_RUNTIME_DNNL_KERNELS_H_
