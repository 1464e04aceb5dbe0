#ifndef QUANTD_ENGINE_RUNTIME_GRADIENTS_H_
#define QUANTD_ENGINE_RUNTIME_GRADIENTS_H_

#include <cstddef>
#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/graph/model.h"
#include "engine/runtime/value.h"

namespace quantd {

// Carries a gradient back through one node. It serves to predict how rounding
// will disturb a model's outputs, so the rules for pools and resizing are only
// close, and every operator has one.

// One run of a node, and the gradients of its outputs.
struct NodeRun {
  const Node& node;
  std::vector<Value> inputs;  // Its captures come last.
  std::vector<Value> outputs;
  std::vector<Value> gradients;  // Float32, or empty where there is none.
  // Runs the node on other values.
  std::function<absl::StatusOr<std::vector<Value>>(const std::vector<Value>&)>
      again;
};

// The gradient of the input at that position, as float32 in any layout.
absl::StatusOr<Value> GradientOfInput(const NodeRun& run, size_t position);

// The same for the first input of a Conv or a ConvTranspose.
absl::StatusOr<Value> GradientOfConvInput(const NodeRun& run);

// The same for GroupQueryAttention and MultiHeadAttention.
absl::StatusOr<Value> GradientOfAttentionInput(const NodeRun& run,
                                               size_t position);

// The first value's elements, in the layout of the second.
inline Tensor LaidOutLike(const Value& value, const Value& other) {
  return other.channels_last ? value.ChannelsLast() : value.Plain();
}

Value SumOfGradients(const Value& one, const Value& other);

}  // namespace quantd

#endif  // QUANTD_ENGINE_RUNTIME_GRADIENTS_H_
