#ifndef QUANTD_ENGINE_GRAPH_EQUAL_CONSTANTS_H_
#define QUANTD_ENGINE_GRAPH_EQUAL_CONSTANTS_H_

#include <map>
#include <string>

#include "engine/graph/model.h"

namespace quantd {

struct Original {
  std::string name;
  bool transposed = false;
};

// For each large constant that repeats another, as it is or as a transposed
// matrix, that other one. Exporters and constant folding both make such copies
// of tied weights.
std::map<std::string, Original> FindCopies(const Model& model);

}  // namespace quantd

#endif  // QUANTD_ENGINE_GRAPH_EQUAL_CONSTANTS_H_
