// The parts of a report that need no measuring.
#ifndef QUANTD_ENGINE_REPORT_JOB_FACTS_H_
#define QUANTD_ENGINE_REPORT_JOB_FACTS_H_

#include "engine/data/datasets.h"
#include "engine/network/network.h"
#include "engine/plan/plan.h"
#include "quantd/v1/report.pb.h"

namespace quantd {

// The format's version, the environment, and the samples with their warnings.
void DescribeJob(const Datasets& data, bool calibrated, v1::Report& report);

// What refinement did, and what about a plan makes the figures mean less than
// they seem to.
void DescribePlan(const Network& network, const Plan& plan, v1::Report& report);

}  // namespace quantd

#endif  // QUANTD_ENGINE_REPORT_JOB_FACTS_H_
