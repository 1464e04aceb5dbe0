// What ties a stored plan to its model.
#ifndef QUANTD_ENGINE_PLAN_IDENTITY_H_
#define QUANTD_ENGINE_PLAN_IDENTITY_H_

#include <map>
#include <optional>
#include <string>

#include "engine/data/sample_runner.h"
#include "engine/model_files.h"
#include "engine/quantize/network.h"
#include "quantd/v1/plan.pb.h"
#include "quantd/v1/report.pb.h"

namespace quantd {

// Such as "Conv(x, [8, 3, 3, 3], [8]; strides=[2, 2]) Relu(a) -> b". It has no
// name or value of a constant, so training does not change it.
std::string SignatureOf(const GraphIndex& index, const Layer& layer);

// The digest of one of the layer's float weights.
std::string WeightsSha256(const GraphIndex& index, const Layer& layer,
                          int which);

// WeightsSha256 of every layer, by the name of the weights.
using WeightDigests = std::map<std::string, std::string>;
absl::StatusOr<WeightDigests> HashWeights(const Network& network,
                                          const SampleRunner& runner);

// Adds the version, the signatures and the digests to a new plan.
void Sign(const Network& network, const WeightDigests& digests, v1::Plan& plan);

// With figures from real samples, notes in the plan how its model did. With
// figures from random ones, gives the SQNR that the same model had on real
// ones.
std::optional<double> RecallCheck(const ModelFiles& delivered,
                                  const v1::Report& report, v1::Plan& plan);

}  // namespace quantd

#endif  // QUANTD_ENGINE_PLAN_IDENTITY_H_
