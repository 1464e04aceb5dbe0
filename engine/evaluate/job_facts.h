// The parts of a report that need no measuring.
#ifndef QUANTD_ENGINE_EVALUATE_JOB_FACTS_H_
#define QUANTD_ENGINE_EVALUATE_JOB_FACTS_H_

#include "engine/data/datasets.h"
#include "engine/quantize/network.h"
#include "quantd/v1/plan.pb.h"
#include "quantd/v1/report.pb.h"

namespace quantd {

// The format's version, the environment, and the samples with their warnings.
void DescribeJob(const Datasets& data, bool calibrated, v1::Report& report);

// What refinement did, and what about a plan makes the figures mean less than
// they seem to.
void DescribePlan(const Network& network, const v1::Plan& plan,
                  const v1::RefinedWeights& weights, v1::Report& report);

}  // namespace quantd

#endif  // QUANTD_ENGINE_EVALUATE_JOB_FACTS_H_
