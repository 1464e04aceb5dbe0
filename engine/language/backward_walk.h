#ifndef QUANTD_ENGINE_LANGUAGE_BACKWARD_WALK_H_
#define QUANTD_ENGINE_LANGUAGE_BACKWARD_WALK_H_

#include <functional>
#include <span>
#include <vector>

#include "engine/data/sample_runner.h"
#include "engine/language/trunk.h"
#include "engine/plan/scratch.h"

namespace quantd {

// What one window shows of a site.
struct SiteTrace {
  Tensor input;
  // The squared gradients of the products: summed for each of the input's rows,
  // and for each output of each matrix.
  std::vector<float> token_weights;
  std::vector<std::vector<float>> importances;
  // For each lookup in a table: the gradients of the rows that it read.
  std::vector<Tensor> row_gradients;
};

// Gets all windows' traces of a site. Several calls run side by side.
using SiteVisitor =
    std::function<absl::Status(const Trunk::Site&, std::span<const SiteTrace>)>;

// Runs the windows forward, and then block by block back, from random gradients
// whose covariance is the Fisher information of the logits. Half the squared
// gradient times an error's variance is then the KL divergence that it adds.
absl::Status WalkBackward(const Trunk& trunk, std::span<const Window> windows,
                          const Scratch& scratch, const SampleRunner& runner,
                          const SiteVisitor& visit);

}  // namespace quantd

#endif  // QUANTD_ENGINE_LANGUAGE_BACKWARD_WALK_H_
