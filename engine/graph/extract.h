#ifndef QUANTD_ENGINE_GRAPH_EXTRACT_H_
#define QUANTD_ENGINE_GRAPH_EXTRACT_H_

#include <span>
#include <string>
#include <vector>

#include "engine/graph/graph_index.h"

namespace quantd {

// All that a node reads: its inputs, and what its subgraphs capture.
std::vector<std::string> ValuesReadBy(const Node& node);

// Of those, the ones that are not constants, each once.
std::vector<std::string> OperandsOf(const GraphIndex& index, const Node& node);

// A chain of nodes as a model of its own, which takes the first one's operands
// and gives the last one's outputs. The others read only the chain and
// constants.
Model Extract(const GraphIndex& index, std::span<const Node* const> chain);

}  // namespace quantd

#endif  // QUANTD_ENGINE_GRAPH_EXTRACT_H_
