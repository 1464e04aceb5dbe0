#ifndef QUANTD_ENGINE_PLAN_CALIBRATE_H_
#define QUANTD_ENGINE_PLAN_CALIBRATE_H_

#include <span>
#include <string>

#include "absl/container/node_hash_map.h"
#include "absl/status/statusor.h"
#include "engine/data/sample_runner.h"
#include "engine/encoding/statistics.h"
#include "engine/network/layers.h"
#include "engine/network/network.h"
#include "engine/plan/plan.h"
#include "engine/runtime/executor.h"

namespace quantd {

using StatisticsByTensor = absl::node_hash_map<std::string, Statistics>;

// Runs each sample once, and folds each of the plan's activations into its
// statistics as it appears. The executor must watch them. Where no range comes
// from data, it runs nothing.
absl::StatusOr<StatisticsByTensor> GatherStatistics(
    const Executor& executor, std::span<const Layer> layers, const Plan& plan,
    const SampleSet& samples, const SampleRunner& runner);

// Vetoes the integer layers for which the statistics give no trustworthy grid.
// The executor is the one that gathered them.
void VetoUncalibrated(const Executor& executor, std::span<const Layer> layers,
                      const Plan& plan, const StatisticsByTensor& statistics,
                      Vetoes& vetoes);

}  // namespace quantd

#endif  // QUANTD_ENGINE_PLAN_CALIBRATE_H_
