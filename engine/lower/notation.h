// How rounding is written in ONNX: as Q and DQ, or as float operators.
#ifndef QUANTD_ENGINE_LOWER_NOTATION_H_
#define QUANTD_ENGINE_LOWER_NOTATION_H_

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/graph/editor.h"
#include "engine/graph/match.h"
#include "engine/plan/plan.h"
#include "engine/targets/target.h"

namespace quantd {

class Notation {
 public:
  virtual ~Notation() = default;

  // Nodes, in running order, that define `to` as `from` clamped and rounded to
  // the grid.
  virtual std::vector<Node> Round(const std::string& from, const Grid& grid,
                                  Bounds clamp, const std::string& to) = 0;

  // Each of these gives the float value for `reader` to take in place of a
  // constant. `floats` is the constant, as the grid or the scales see it.

  // For integer arithmetic.
  virtual std::string Weights(const Node& reader, const Tensor& floats,
                              const Grid& grid,
                              std::span<const float> factors) = 0;
  // For float arithmetic.
  virtual std::string StoredWeights(const Node& reader, const Tensor& floats,
                                    const Grid& grid) = 0;
  virtual std::string Bias(const Node& reader, const std::string& name,
                           const Tensor& floats,
                           const std::vector<float>& scales) = 0;

  // Rewrites a Gemm or MatMul to round its input by that input's own extremes.
  virtual void Dynamic(const Node& product, const Grid& weights) = 0;

  // Rewrites one whose weights have packed blocks.
  virtual void Blocks(const Node& product, const Grid& grid,
                      bool float_input) = 0;

  // Rewrites a Gather from a table that is stored on this grid.
  virtual void Lookup(const Node& gather, const Grid& grid) = 0;
};

// Adds a DynamicQuantizeLinear of the node's first input, and gives its
// outputs.
std::vector<std::string> RoundDynamically(Editor& editor, const Node& reader);

std::unique_ptr<Notation> MakeQdqNotation(Editor& editor, const Target& target);
std::unique_ptr<Notation> MakeSimulatedNotation(Editor& editor);

}  // namespace quantd

#endif  // QUANTD_ENGINE_LOWER_NOTATION_H_
