#ifndef QUANTD_ENGINE_MEASURE_BACKWARD_PASS_H_
#define QUANTD_ENGINE_MEASURE_BACKWARD_PASS_H_

#include <cstddef>
#include <functional>
#include <map>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "engine/data/sample_set.h"
#include "engine/measure/steps.h"
#include "engine/metrics/criteria.h"

namespace quantd {

// Finds how much each value of a model matters to its outputs. A small change d
// of a value with the gradient g adds about (g . d)^2 to their noise over their
// signal, so one pass tells the effect of every rounding.

// What the pass knows at one step, as it goes from the last to the first.
struct StepGradients {
  const Frontier& values;  // The step's inputs and outputs.
  Frontier outputs;        // Through all their readers.
  Value of_node;           // Of the main node's first output.
  Frontier inputs;         // Through this step alone.
};

class BackwardPass {
 public:
  // `typical` are the float outputs of some samples, which tell the signal.
  BackwardPass(const Steps& steps, const Criteria& criteria,
               std::span<const Outputs> typical);

  // Every output element that is judged gets a random sign, so squares of
  // gradients are right on average. Thread-safe.
  using Visitor =
      std::function<absl::Status(size_t step, const StepGradients&)>;
  absl::Status Run(const Sample& sample, const Visitor& visit) const;

 private:
  absl::StatusOr<Frontier> Seeds(const Sample& sample,
                                 const Frontier& values) const;
  absl::Status StepBack(const Step& step, StepGradients& found) const;
  absl::Status NodeBack(const Node& node, const Frontier& values,
                        Frontier& gradients) const;

  const Steps& steps_;
  const Criteria& criteria_;
  // By output and part: a sample's mean sum of squares.
  std::vector<std::vector<double>> signals_;
  // The steps are run again in stretches that start here, to bound the memory.
  std::vector<size_t> starts_;
  std::map<const Node*, Piece> nodes_;  // Those whose rules run them again.
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_MEASURE_BACKWARD_PASS_H_
