// The parts of a report that need no measuring.
#ifndef QUANTD_ENGINE_REPORT_REPORT_H_
#define QUANTD_ENGINE_REPORT_REPORT_H_

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/data/datasets.h"
#include "engine/graph/model.h"
#include "engine/network/network.h"
#include "engine/plan/plan.h"
#include "quantd/v1/report.pb.h"

namespace quantd {

// The format's version, and what runs here.
void DescribeEnvironment(v1::Report& report);

// That, and the samples with their warnings.
void DescribeJob(const Datasets& data, bool calibrated, v1::Report& report);

// Under the task `tensor`, the options in force have the default min_sqnr.
void DescribeCriteria(const Criteria& criteria, v1::Report& report);

// What refinement did, and what about a plan makes the figures mean less than
// they seem to.
void DescribePlan(const Network& network, const Plan& plan, v1::Report& report);

// Says for each quantized row that needs an integer kernel whether one is among
// the nodes that ONNX Runtime runs. Does nothing if there are no nodes.
void ReportFusion(std::span<const Node> optimized, v1::Report& report);

// One report for several models that were quantized one by one. It passes if
// all do.
v1::Report JoinReports(std::span<const v1::Report> reports);
// Notes a model of the same folder that was left as it is.
void AddUnchanged(const std::string& name, uint64_t bytes, v1::Report& report);

// One setting that may turn a failure into a pass.
struct Remedy {
  std::string option;  // As in v1::Setting.
  std::string value;
  v1::Options options;  // With only that set.
  std::string outcome;  // The verdict that it got.
};

// Those worth trying after a failure, the one that gives up the least first.
std::vector<Remedy> RemediesFor(const v1::Report& report);

// Adds what to try next to the verdict of a finished quantization report.
// `remedy` is one that was tried, and passed.
void Advise(const std::optional<Remedy>& remedy, v1::Report& report);

}  // namespace quantd

#endif  // QUANTD_ENGINE_REPORT_REPORT_H_
