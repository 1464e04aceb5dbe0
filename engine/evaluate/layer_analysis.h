#ifndef QUANTD_ENGINE_EVALUATE_LAYER_ANALYSIS_H_
#define QUANTD_ENGINE_EVALUATE_LAYER_ANALYSIS_H_

#include <string>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "engine/data/sample_runner.h"
#include "engine/evaluate/layer_trials.h"
#include "engine/quantize/network.h"
#include "engine/runtime/executor.h"
#include "quantd/v1/report.pb.h"

namespace quantd {

// What the float model's executor must watch for calibration, trials and the
// analysis, under this plan or any stricter one.
absl::flat_hash_set<std::string> WatchedValues(const Network& network,
                                               const v1::Plan& plan);

// A float model as layers, with the means to run it.
struct Subject {
  const Network& network;
  const Executor& executor;  // It watches WatchedValues.
  const SampleRunner& runner;
};

// Runs the float and the realized model in quantd's executor on a few of the
// samples, and adds the layers and the ranges to the report. Trials that are
// `known` are not run again. `refined` is the float model that was realized.
absl::Status AnalyseLayers(const Subject& subject, const v1::Plan& plan,
                           const Model& refined, const Model& realized,
                           const OwnErrors& known, const SampleSet& samples,
                           v1::Report& report);

}  // namespace quantd

#endif  // QUANTD_ENGINE_EVALUATE_LAYER_ANALYSIS_H_
