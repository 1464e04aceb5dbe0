#ifndef QUANTD_ENGINE_RUNTIME_OWN_KERNELS_H_
#define QUANTD_ENGINE_RUNTIME_OWN_KERNELS_H_

#include <memory>

#include "engine/graph/model.h"
#include "engine/runtime/fused_layer.h"
#include "engine/runtime/kernel.h"

namespace quantd {

// Kernels for what lies between convolutions, which spare a pass over memory or
// a change of layout. Each leaves the unusual cases to `fallback`, a kernel for
// the node.

// A float32 Add and the Relu after it.
std::unique_ptr<Kernel> MakeAddReluKernel(std::unique_ptr<Kernel> fallback);

// `fallback` adds floats.
std::unique_ptr<Kernel> MakeIntegerAddKernel(const BetweenGrids& grids,
                                             std::unique_ptr<Kernel> fallback);

std::unique_ptr<Kernel> MakeMaxPoolKernel(const Node& node,
                                          std::unique_ptr<Kernel> fallback);

}  // namespace quantd

#endif  // QUANTD_ENGINE_RUNTIME_OWN_KERNELS_H_
