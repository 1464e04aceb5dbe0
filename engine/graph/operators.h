// What operators are like, whatever runs them.
#ifndef QUANTD_ENGINE_GRAPH_OPERATORS_H_
#define QUANTD_ENGINE_GRAPH_OPERATORS_H_

#include <string_view>
#include <vector>

#include "engine/graph/model.h"

namespace quantd {

// Operators, by their names between spaces. One of another domain than ONNX's
// has that in front, as in "com.microsoft.Attention".
class OperatorSet {
 public:
  explicit OperatorSet(std::string_view names);
  bool Has(const Node& node) const;
  const std::vector<std::string_view>& names() const { return names_; }

 private:
  std::vector<std::string_view> names_;
};

enum class Trait {
  kProduct,
  kMovesElements,   // Its output has only elements of its first input.
  kChannelsFirst,   // It takes and gives [batch, channel, ...].
  kRowsOfFeatures,  // At rank 2, it takes and gives [batch, channel].
  kKeepsAxes,       // Each axis is the same axis of an input of that rank.
  kKeepsClasses,    // Class scores that go through it are still that.
  kBroadcasts,      // It treats every element alike, in any layout.
  kTakesScalars,    // The same, while its other inputs are scalars.
  kCarriesMask,     // An attention mask may go through it to a softmax.
};

bool Has(const Node& node, Trait trait);

inline bool IsMatrixProduct(const Node& node) {
  return node.Is("Gemm") || node.Is("MatMul");
}

// Whether two copies of the node could give different values.
bool DrawsRandomNumbers(const Node& node);

// Whether the operator computes on integers, in ONNX or in ONNX Runtime.
bool IsIntegerKernel(const Node& node);

}  // namespace quantd

#endif  // QUANTD_ENGINE_GRAPH_OPERATORS_H_
