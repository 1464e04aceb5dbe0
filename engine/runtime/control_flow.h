#ifndef QUANTD_ENGINE_RUNTIME_CONTROL_FLOW_H_
#define QUANTD_ENGINE_RUNTIME_CONTROL_FLOW_H_

#include <memory>

#include "engine/graph/model.h"
#include "engine/runtime/kernel.h"
#include "engine/runtime/program.h"

namespace quantd {

// Steps into If, Loop and Scan, so that values inside can be watched. It takes
// the node's inputs and then its captures. Null for any other operator.
std::unique_ptr<Kernel> MakeControlFlowKernel(const Node& node,
                                              const BuildContext& context);

}  // namespace quantd

#endif  // QUANTD_ENGINE_RUNTIME_CONTROL_FLOW_H_
