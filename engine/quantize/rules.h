// The one table of what each runtime demands: which operators it runs on
// integers, where their tensors are rounded, and in which types.
#ifndef QUANTD_ENGINE_QUANTIZE_RULES_H_
#define QUANTD_ENGINE_QUANTIZE_RULES_H_

#include <string_view>
#include <vector>

#include "engine/graph/model.h"
#include "quantd/v1/options.pb.h"

namespace quantd {

// What quantization can do for an operator.
enum class Role {
  kProduct,     // Conv, Gemm, MatMul: worth quantizing for its own sake.
  kStorage,     // Has weights worth storing as integers, but no integer kernel.
  kArithmetic,  // Has an integer kernel, of use next to integer layers.
  kMovement,    // Its output keeps its input's grid.
  kResidual,    // An Add that fuses into a convolution if its skip is rounded.
  kFloat,
};

// Whether an integer layer rounds its output to a grid.
enum class Output {
  kFloat,
  kOnDemand,  // If an integer layer reads it.
  kRounded,
};

// Whose integer kernels run the model. kIntegerFormat is TVM's rules.
enum class Kernels { kOnnxRuntime, kOpenVino, kTensorRt, kIntegerFormat };

struct Rules {
  // The role that the operator has by its type alone.
  Role RoleOf(const Node& node) const;

  Kernels kernels = Kernels::kOnnxRuntime;
  Output conv_output = Output::kRounded;
  Output matmul_output = Output::kFloat;
  bool signed_activations = false;
  // Whether every grid must be signed, with a zero point of 0.
  bool symmetric_only = false;
  // Whether the CPU may lack VNNI, and so add two u8 x s8 products in a
  // saturating int16.
  bool may_saturate = false;
  // Whether a float layer may keep its weights as integers.
  bool stores_weights = true;
};

// The operators that have a role under some rules.
std::vector<std::string_view> QuantizableOperators();

// For resolved options. The simulated format has the rules of the one that it
// stands for: the integer format under the tvm preset, and else the target's.
Rules RulesFor(const v1::Options& options);

}  // namespace quantd

#endif  // QUANTD_ENGINE_QUANTIZE_RULES_H_
