// Tells what the axes of a model's inputs and outputs mean, from the nearest
// operator that gives them a meaning.
#ifndef QUANTD_ENGINE_TASKS_LAYOUTS_H_
#define QUANTD_ENGINE_TASKS_LAYOUTS_H_

#include <string>

#include "engine/graph/graph_index.h"

namespace quantd {

// A letter for each axis, such as "NHWC". Empty if no operator tells.
std::string LayoutOf(const GraphIndex& index, const Port& port);

}  // namespace quantd

#endif  // QUANTD_ENGINE_TASKS_LAYOUTS_H_
