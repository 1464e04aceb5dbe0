// Chains of operators that runtimes treat as one.
#ifndef QUANTD_ENGINE_NETWORK_COMPOSITES_H_
#define QUANTD_ENGINE_NETWORK_COMPOSITES_H_

#include <string>
#include <vector>

#include "engine/graph/graph_index.h"

namespace quantd {

struct Composite {
  std::string kind;
  // In running order. Their `origins` also name what was folded into them.
  std::vector<const Node*> nodes;
};

// Takes a prepared model. Composites come in the order of their first nodes,
// and no node is in two.
std::vector<Composite> FindComposites(const GraphIndex& index);

}  // namespace quantd

#endif  // QUANTD_ENGINE_NETWORK_COMPOSITES_H_
