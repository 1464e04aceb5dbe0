#ifndef QUANTD_ENGINE_RUNTIME_FUSED_LAYER_H_
#define QUANTD_ENGINE_RUNTIME_FUSED_LAYER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "engine/graph/graph_index.h"
#include "engine/graph/match.h"
#include "engine/runtime/kernel.h"
#include "engine/runtime/scans.h"

namespace quantd {

// A Conv, Gemm or MatMul with all that one oneDNN primitive can take in:
//
//   [DQ] data ----+
//   [DQ] weights -+- node - [Add bias] - [activation] - [Q]
//   [DQ] bias ----+
//
// It is integer when data and weights both come from a DequantizeLinear.
struct FusedLayer {
  const Node* node = nullptr;
  // The data, then the right operand unless `weights` has it.
  std::vector<std::string> inputs;
  std::string output;
  std::vector<const Node*> tail;  // The nodes after `node` that it replaces.

  std::optional<ByteGrid>
      input_grid;  // Set if integer. The data is then uint8.
  std::optional<Tensor> weights;
  std::vector<float> weight_scales;  // One, or one for each output channel.
  int32_t weight_zero_point = 0;
  std::vector<float> bias;  // Empty, or one for each output channel.
  std::optional<Activation> activation;
  std::optional<ByteGrid> output_grid;           // Set if the output is uint8.
  Arithmetic arithmetic = Arithmetic::kFloat32;  // Unless it is integer.
};

// Gives nothing where oneDNN cannot run the node. No watched value is fused
// away.
std::optional<FusedLayer> MatchFusedLayer(
    const GraphIndex& index, const Node& node,
    const absl::flat_hash_set<std::string>& watched);

// An Add, or a MaxPool that keeps its grid, between DequantizeLinear nodes and
// a QuantizeLinear, all of uint8.
struct BetweenGrids {
  std::vector<std::string> inputs;  // The integers.
  std::vector<ByteGrid> input_grids;
  ByteGrid output_grid;
  const Node* quantizer = nullptr;
};
std::optional<BetweenGrids> MatchBetweenGrids(
    const GraphIndex& index, const Node& node,
    const absl::flat_hash_set<std::string>& watched);

}  // namespace quantd

#endif  // QUANTD_ENGINE_RUNTIME_FUSED_LAYER_H_
