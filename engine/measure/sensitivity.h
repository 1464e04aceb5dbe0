#ifndef QUANTD_ENGINE_MEASURE_SENSITIVITY_H_
#define QUANTD_ENGINE_MEASURE_SENSITIVITY_H_

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/data/sample_runner.h"
#include "engine/measure/backward_pass.h"
#include "engine/measure/error_profile.h"
#include "engine/plan/calibrate.h"
#include "engine/plan/plan.h"

namespace quantd {

// What each rounding of a plan does to the model's outputs, as noise over
// signal. Such noises are small and unrelated, so they add, and predict any
// plan that rounds less.
struct Sensitivity {
  // An activation of the main graph with a grid of its own choosing.
  struct Site {
    std::vector<std::string> family;  // It, and those that inherit its grid.
    ErrorProfile profile;
    // With a range of its own in each run.
    double dynamic_noise = 0;
  };
  // A layer's weights, rounded to the nearest. For a layer in a subgraph, its
  // activations count too.
  struct Weights {
    double noise = 0;
    int limit = 0;  // Of the grid that was measured. 0 without one.
  };

  static absl::StatusOr<Sensitivity> Measure(
      const Steps& steps, const BackwardPass& pass, const Plan& plan,
      const StatisticsByTensor& statistics, const SampleSet& samples,
      const SampleRunner& runner);

  std::map<std::string, Site> sites;       // By tensor.
  std::map<std::string, Weights> weights;  // By the layer's id.
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_MEASURE_SENSITIVITY_H_
