#ifndef QUANTD_ENGINE_TARGETS_TARGET_H_
#define QUANTD_ENGINE_TARGETS_TARGET_H_

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/graph/graph_index.h"
#include "engine/graph/match.h"
#include "engine/graph/model.h"
#include "engine/graph/operators.h"
#include "engine/runtime/ort_session.h"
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

// How a layer computes, from the cheapest way to the most exact.
enum class Rung {
  kInteger,
  kWideActivations,  // In integers, with activations of 16 bits.
  kDynamicRange,     // In integers, with its input's range found on every run.
  kWeightsOnly,
  kFloat,
};

// The time that a runtime takes, in float multiplications.
// measure/cost_model.cc has the formula.
struct Costs {
  double integer_multiplication = 0.5;
  double element = 10;  // To read and write one.
  // Whether they were measured on the runtime. Else they only rank the layers
  // that could move toward float, and none moves for speed.
  bool are_measured = false;
  int lanes = 1;  // The floats in a vector.
};

// Whether an integer layer rounds its output to a grid.
enum class Output {
  kFloat,
  kOnDemand,  // If an integer layer reads it.
  kRounded,
};

// Operators that integers must not reach, since they would come out wrong.
struct Hazard {
  bool (*is_at)(const Node& node);
  // Whether integers would get there through a layer that starts so.
  bool (*passes)(const Node& node, Role role);
  // The operator that stays float on the way. If it is empty, all do, and
  // products give floats.
  std::string_view op;
  std::string_view reason;
};

// What one runtime demands, and how a model for it is checked.
struct Target {
  // The role that the operator has by its type alone.
  Role RoleOf(const Node& node) const;
  bool Has(Rung rung) const { return std::ranges::count(ladder, rung) > 0; }
  bool TakesOnlyQdq() const { return !input_types.empty(); }
  // Where a layer goes that 8-bit activations would ruin.
  Rung AboveInteger() const {
    return Has(Rung::kWideActivations) ? Rung::kWideActivations
                                       : Rung::kWeightsOnly;
  }

  v1::Target id;
  std::string_view name;  // For messages.
  std::string_view runtime = "ONNX Runtime";

  // Operators. Attention masks arrive at a Softmax and must never set a range,
  // so only a target that `rounds_everything` lists it.
  std::map<Role, OperatorSet> operators;
  std::optional<Hazard> hazard;
  // Why it has no kernel for the node with such inputs and blocks of weights.
  // Empty if it has one.
  std::string_view (*lacks_kernel)(const GraphIndex& index, const Node& node,
                                   DType input_type,
                                   uint32_t block_size) = nullptr;
  // Why its accelerator would leave the node to the CPU. Empty if it would not.
  std::string_view (*falls_back)(const GraphIndex& index,
                                 const Node& node) = nullptr;
  bool needs_fixed_shapes = false;

  // Placement.
  Output conv_output = Output::kRounded;
  Output matmul_output = Output::kFloat;
  // Whether values stay integers for as long as they can. Else they are so only
  // on the way from one product to the next.
  bool stays_in_integers = false;
  // Whether every operator sits between DQ and Q, with its constants rounded
  // too and all its activations of one width. Masks are limited for that.
  bool rounds_everything = false;
  // The range that an operator's output must have, if it has no choice.
  std::optional<Bounds> (*fixed_range)(const Node& node) = nullptr;

  // Encodings.
  bool signed_activations = false;
  bool symmetric_only = false;  // No zero points. Needs signed activations.
  // All that it takes, and only from Q, DQ and initializers. If they are empty,
  // it takes any integers, and folds the operators that unpack them.
  std::vector<DType> input_types;
  std::vector<DType> weight_types;
  // The sizes of the blocks of int4 weights that it takes from a DQ.
  std::vector<uint32_t> int4_blocks;
  // Whether Q and DQ may have float16 on their other side, as on a GPU.
  bool has_half_scales = false;
  // Whether the CPU may lack VNNI, and so add two u8 x s8 products in a
  // saturating int16.
  bool may_saturate = false;
  std::vector<Rung> ladder = {Rung::kInteger, Rung::kWeightsOnly, Rung::kFloat};
  bool rounds_biases = false;  // To int32. Else the runtime does so itself.
  // Whether ONNX Runtime's CPU kernels run its Q and DQ. They also take blocks,
  // dynamic ranges, uint8 and int4 weights and levelled channels. The model is
  // laid out for their fusions, and checked on them.
  bool in_onnx_runtime = false;

  Costs costs;

  // The check.
  OrtSession::Mode session_mode = OrtSession::Mode::kStock;
  // Whether times on this server are the target's. Null if they never are.
  bool (*runs_here)() = nullptr;
};

Target X86();
Target X86Vnni();
Target Arm64();
Target OpenVino();
Target TensorRt();
Target Qnn();
Target IntegerFormat();

// The one that the option `target` names.
const Target& NamedTarget(const v1::Options& options);

// The one whose rules hold under resolved options. The integer format has its
// own, and the simulated format those of the one that it stands for.
const Target& TargetFor(const v1::Options& options);

// The operators that have a role for some target.
std::vector<std::string_view> QuantizableOperators();

// For reports: the targets with `runs_here`, and the CPUs that may saturate.
inline constexpr char kTimedTargets[] = "an x86 target";
inline constexpr char kSaturatingCpus[] = "x86 CPUs without VNNI";

}  // namespace quantd

#endif  // QUANTD_ENGINE_TARGETS_TARGET_H_
