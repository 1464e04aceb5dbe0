#ifndef QUANTD_CLIENT_CLI_SUMMARY_H_
#define QUANTD_CLIENT_CLI_SUMMARY_H_

#include <string>

#include "absl/status/statusor.h"
#include "quantd/v1/report.pb.h"

namespace quantd {

// Such as "calibrate".
std::string StageName(v1::Stage stage);

// A report for people, safe to print on a terminal.
std::string Summary(const v1::Report& report);

// A report for programs, with the field names of report.proto.
absl::StatusOr<std::string> ReportJson(const v1::Report& report);

}  // namespace quantd

#endif  // QUANTD_CLIENT_CLI_SUMMARY_H_
