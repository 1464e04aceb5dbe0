// Groups nodes into layers, the unit that a plan gives a precision to.
#ifndef QUANTD_ENGINE_QUANTIZE_LAYERS_H_
#define QUANTD_ENGINE_QUANTIZE_LAYERS_H_

#include <optional>
#include <string>
#include <vector>

#include "engine/graph/graph_index.h"

namespace quantd {

// What quantization can do for an operator.
enum class Role {
  kProduct,     // Conv, Gemm, MatMul: worth quantizing for its own sake.
  kStorage,     // Has weights worth storing in 8 bits, but no integer kernel.
  kArithmetic,  // Has an integer kernel, of use between integer layers.
  kMovement,    // Only moves elements, so its output keeps its input's grid.
  kFloat,
};

// The role that the operator has by its type alone.
Role RoleOf(const Node& node);

struct WeightInput {
  int position;
  std::optional<int> channel_axis;  // Unset: one scale for the whole tensor.
};

struct Layer {
  // The node that gives the layer's output.
  const Node& last() const;
  const std::string& output() const { return last().outputs[0]; }
  std::vector<const Node*> Nodes() const;
  // The values at the positions in `activations`.
  std::vector<std::string> Inputs() const;
  // The constant bias, or empty.
  const std::string& Bias() const;

  // Whether the integer kernel gives integers, and so needs a grid for its
  // output. That of a matrix product can give floats.
  bool GivesIntegers() const {
    return role != Role::kProduct || node->Is("Conv");
  }

  const Node* node = nullptr;
  Role role = Role::kFloat;
  std::vector<int> activations;  // Positions among the node's inputs.
  std::vector<WeightInput> weights;
  const Node* bias_add = nullptr;    // After a MatMul.
  const Node* activation = nullptr;  // Only a clamp, if it gives integers.
  bool prequantized = false;
  std::string obstacle;  // Why it can never be integer. Empty if it can.
};

// In running order. Nodes that do not compute on floats belong to no layer.
std::vector<Layer> FindLayers(const GraphIndex& index);

}  // namespace quantd

#endif  // QUANTD_ENGINE_QUANTIZE_LAYERS_H_
