// Small pattern matchers. They look upward from a node through values that only
// the pattern reads, so that everything matched can be removed.
#ifndef QUANTD_ENGINE_GRAPH_MATCH_H_
#define QUANTD_ENGINE_GRAPH_MATCH_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/graph/graph_index.h"

namespace quantd {

// Equal but for the rounding of a constant typed in by hand or stored in fp16.
bool IsNear(double value, double expected);

// The producer of `value` if it is an `op` and the value has a sole consumer.
const Node* PrivateProducer(const GraphIndex& index, std::string_view value,
                            std::string_view op);

// Whether an input comes from a DequantizeLinear, at most rearranged once.
bool ReadsDequantized(const GraphIndex& index, const Node& node);

// The input of a two-input node that is not `input`.
const std::string& OtherInput(const Node& node, std::string_view input);

// operand (op) scalar, or scalar (op) operand where the operator commutes.
struct ScalarOperation {
  std::string operand;
  float scalar;
};
std::optional<ScalarOperation> MatchScalarOperation(const GraphIndex& index,
                                                    const Node& node);

// coefficient * factors[0] * factors[1] ..., however it was bracketed.
struct Product {
  double coefficient = 1;
  std::vector<std::string> factors;
  std::vector<const Node*> nodes;
};
// The product that a Mul, or a Div by a scalar, computes. `nodes` leaves it
// out.
Product MatchProduct(const GraphIndex& index, const Node& root);
// The same for a value, which at worst is its own only factor.
Product MatchProduct(const GraphIndex& index, const std::string& value);

struct Bounds {
  float low;
  float high;
};
// The bounds of a Relu, or of a float32 Clip whose bounds are constant.
std::optional<Bounds> MatchClamp(const GraphIndex& index, const Node& node);

// A function of one tensor, element by element, that kernels can fuse.
struct Activation {
  enum Kind {
    kClamp,  // To [alpha, beta].
    kLeakyRelu,
    kSigmoid,
    kTanh,
    kHardSigmoid,
    kHardSwish,
    kGeluErf,
    kGeluTanh,
  };
  Kind kind;
  float alpha = 0;
  float beta = 0;
};
std::optional<Activation> MatchActivation(const GraphIndex& index,
                                          const Node& node);

// The one axis that a Reduce operator reduces and keeps. It is negative,
// counted from the end, unless the rank is unknown.
std::optional<int64_t> MatchReducedAxis(const GraphIndex& index,
                                        const Node& node);

}  // namespace quantd

#endif  // QUANTD_ENGINE_GRAPH_MATCH_H_
