// Cuts a model into pieces that, run in turn, compute what it does.
#ifndef QUANTD_ENGINE_ONNX_CUT_H_
#define QUANTD_ENGINE_ONNX_CUT_H_

#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/graph/model.h"

namespace quantd {

// How values get from one piece to another. They keep their names either way.
enum class Handover {
  // A piece reads the model's inputs and the outputs of any earlier piece, and
  // gives those of the model's outputs that it computes.
  kDirect,
  // A piece reads only what the one before it gives. The first takes all of the
  // model's inputs, and the last gives all of its outputs.
  kRelayed,
};

// `piece_of` places each node of the main graph, no earlier than those that it
// reads. Constants, and nodes that depend on nothing else, are copied to each
// piece that needs them. Nodes that no output needs are dropped.
absl::StatusOr<std::vector<Model>> CutModel(
    const Model& model, int pieces,
    const std::function<int(const Node&)>& piece_of, Handover handover);

}  // namespace quantd

#endif  // QUANTD_ENGINE_ONNX_CUT_H_
