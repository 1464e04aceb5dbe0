// Runs quantized layers alone, each on the float model's values, which shows
// the error that a layer adds itself.
#ifndef QUANTD_ENGINE_EVALUATE_LAYER_TRIALS_H_
#define QUANTD_ENGINE_EVALUATE_LAYER_TRIALS_H_

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "engine/quantize/network.h"
#include "engine/quantize/plan_index.h"
#include "engine/runtime/difference.h"
#include "engine/runtime/executor.h"

namespace quantd {

// Results of trials in dB, by TrialKey.
using OwnErrors = std::map<std::string, double>;

// Equal for two plans if a trial of this layer would give the same result.
std::string TrialKey(const PlanIndex& plan, const v1::LayerPlan& layer);

class LayerTrials {
 public:
  using Differences = std::map<std::string, Difference>;  // By TrialKey.

  LayerTrials();
  ~LayerTrials();

  // The plan must be one for the executor: see ForExecutor.
  absl::Status Add(const Network& network, const Layer& layer,
                   const PlanIndex& plan);
  bool empty() const { return trials_.empty(); }

  // For one run of the float model, whose executor must watch the layers'
  // operands and outputs. `differences` must outlive the run.
  Observer Observe(Differences& differences) const;

 private:
  struct Trial;

  absl::flat_hash_map<std::string, std::unique_ptr<Trial>>
      trials_;  // By output.
  absl::flat_hash_set<std::string> operands_;
};

// The same grids with uint8 for int8 activations, which oneDNN's kernels need.
v1::Plan ForExecutor(v1::Plan plan);

}  // namespace quantd

#endif  // QUANTD_ENGINE_EVALUATE_LAYER_TRIALS_H_
