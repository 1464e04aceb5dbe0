#ifndef QUANTD_ENGINE_MEASURE_TWIN_RUN_H_
#define QUANTD_ENGINE_MEASURE_TWIN_RUN_H_

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "engine/metrics/difference.h"
#include "engine/runtime/executor.h"
#include "quantd/v1/options.pb.h"

namespace quantd {

// How many samples the figures of single layers come from.
inline size_t AnalysedSamples(const v1::Options& options) {
  return options.preset() == v1::PRESET_FAST ? 4 : 8;
}

// For a value of the second model, its twin in the first.
using Twins = absl::flat_hash_map<std::string, std::string>;
using TwinDifferences = absl::flat_hash_map<std::string, Difference>;

// Runs two models, and compares each value of the second with its twin. Inside
// a loop, the first iteration stands for all. `observer`, if any, also sees the
// first model's values.
absl::StatusOr<TwinDifferences> RunTwins(const Executor& first,
                                         std::vector<Value> first_inputs,
                                         const Executor& second,
                                         std::vector<Value> second_inputs,
                                         const Twins& twins,
                                         const Observer& observer = {});

}  // namespace quantd

#endif  // QUANTD_ENGINE_MEASURE_TWIN_RUN_H_
