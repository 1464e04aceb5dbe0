#ifndef QUANTD_ENGINE_RUNTIME_FUSED_LAYER_H_
#define QUANTD_ENGINE_RUNTIME_FUSED_LAYER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "engine/graph/graph_index.h"
#include "engine/graph/match.h"

namespace quantd {

// A Conv, Gemm or MatMul with all that one oneDNN primitive can take in:
//
//   [DQ] data ----+
//   [DQ] weights -+- node - [Add bias] - [activation] - [Q]
//   [DQ] bias ----+
//
// It is integer when data and weights both come from a DequantizeLinear.
struct FusedLayer {
  struct Grid {
    float scale = 1;
    int32_t zero_point = 0;
  };

  const Node* node = nullptr;
  // The data, then the right operand unless `weights` has it.
  std::vector<std::string> inputs;
  std::string output;
  std::vector<const Node*> tail;  // The nodes after `node` that it replaces.

  std::optional<Grid> input_grid;  // Set if integer. The data is then uint8.
  std::optional<Tensor> weights;
  std::vector<float> weight_scales;  // One, or one for each output channel.
  int32_t weight_zero_point = 0;
  std::vector<float> bias;  // Empty, or one for each output channel.
  std::optional<Activation> activation;
  std::optional<Grid> output_grid;  // Set if the output is uint8.
};

// Gives nothing where oneDNN cannot run the node. No watched value is fused
// away.
std::optional<FusedLayer> MatchFusedLayer(
    const GraphIndex& index, const Node& node,
    const absl::flat_hash_set<std::string>& watched);

}  // namespace quantd

#endif  // QUANTD_ENGINE_RUNTIME_FUSED_LAYER_H_
