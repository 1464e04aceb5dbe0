// Groups nodes into layers, the unit that a plan gives a precision to.
#ifndef QUANTD_ENGINE_NETWORK_LAYERS_H_
#define QUANTD_ENGINE_NETWORK_LAYERS_H_

#include <optional>
#include <string>
#include <vector>

#include "engine/config/scheme.h"
#include "engine/graph/graph_index.h"
#include "engine/targets/target.h"

namespace quantd {

struct WeightInput {
  int position;
  std::optional<int> channel_axis;  // Unset: one scale for the whole tensor.
};

struct Layer {
  // What plans, reports and users call it.
  const std::string& id() const { return node->name; }
  // The node that gives the layer's output.
  const Node& last() const;
  const std::string& output() const { return last().outputs[0]; }
  std::vector<const Node*> Nodes() const;
  // The values at the positions in `activations`. They need grids, unless their
  // ranges are dynamic.
  std::vector<std::string> Inputs() const;
  // The constant bias, or empty.
  const std::string& Bias() const;

  // Whether it is a Gemm or MatMul with one matrix of weights on the right.
  bool IsDense() const;
  bool GivesIntegers() const { return rounding != Output::kFloat; }

  const Node* node = nullptr;
  Role role = Role::kFloat;
  Output rounding = Output::kRounded;  // Of its output, if it is integer.
  std::vector<int> activations;        // Positions among the node's inputs.
  std::vector<WeightInput> weights;
  // Positions of other constants that are rounded. Their grids follow from the
  // layer's, so no plan lists them.
  std::vector<int> constants;
  const Node* bias_add = nullptr;    // After a MatMul.
  const Node* activation = nullptr;  // Only a clamp, if it gives integers.
  bool prequantized = false;
  // Whether another node reads its weights, or a copy. Set by Network.
  bool shares_weights = false;
  std::string obstacle;  // Why it can never be integer. Empty if it can.
  Scheme scheme;         // The default, until a Selection has been applied.
};

// In running order. Nodes that do not compute on floats belong to no layer.
std::vector<Layer> FindLayers(const GraphIndex& index, const Target& target);

}  // namespace quantd

#endif  // QUANTD_ENGINE_NETWORK_LAYERS_H_
