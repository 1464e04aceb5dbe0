#ifndef QUANTD_ENGINE_ONNX_SHARED_DRAWS_H_
#define QUANTD_ENGINE_ONNX_SHARED_DRAWS_H_

#include <string>
#include <string_view>

namespace quantd {

// Two models can only be compared if they draw the same random numbers.

// The operator that gives them: from a shape, floats that depend only on their
// place, on the attribute "seed" and on the sample. With "normal" they have
// mean 0 and deviation 1; else they are even from 0 to 1.
inline constexpr char kDrawDomain[] = "quantd";
inline constexpr char kDrawOperator[] = "Draw";

// Whether WithSharedDraws replaces the operator of ONNX with that name.
bool HasSharedDraws(std::string_view op);

// A model that only quantd can run, in which each random node takes its numbers
// from that operator. The seed comes from the name of the node's output, or
// from `name` if there is one.
std::string WithSharedDraws(std::string_view onnx, std::string_view name = "");

}  // namespace quantd

#endif  // QUANTD_ENGINE_ONNX_SHARED_DRAWS_H_
