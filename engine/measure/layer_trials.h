// Runs quantized layers alone, each on the float model's values, which shows
// the error that a layer adds itself.
#ifndef QUANTD_ENGINE_MEASURE_LAYER_TRIALS_H_
#define QUANTD_ENGINE_MEASURE_LAYER_TRIALS_H_

#include <map>
#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "engine/metrics/difference.h"
#include "engine/network/network.h"
#include "engine/plan/plan.h"
#include "engine/runtime/kernel.h"

namespace quantd {

class LayerTrials {
 public:
  using Differences = std::map<const Layer*, Difference>;

  LayerTrials();
  ~LayerTrials();

  // The plan must be one for the executor: see ForExecutor.
  absl::Status Add(const Network& network, const Layer& layer,
                   const Plan& plan);

  // For one run of the float model, whose executor must watch the layers'
  // operands and outputs. `differences` must outlive the run.
  Observer Observe(Differences& differences) const;

 private:
  struct Trial;

  absl::flat_hash_map<std::string, std::unique_ptr<Trial>>
      trials_;  // By output.
  // By operand: the trials that read it in a run. A subgraph's may do so any
  // number of times.
  absl::flat_hash_map<std::string, double> readings_;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_MEASURE_LAYER_TRIALS_H_
