#ifndef QUANTD_CLIENT_CLI_SUMMARY_H_
#define QUANTD_CLIENT_CLI_SUMMARY_H_

#include <string>

#include "quantd/v1/report.pb.h"

namespace quantd {

// A report for people, safe to print on a terminal.
std::string Summary(const v1::Report& report);

// Likewise for rows that the server made.
std::string FormatRows(
    const google::protobuf::RepeatedPtrField<v1::SummaryRow>& rows);

}  // namespace quantd

#endif  // QUANTD_CLIENT_CLI_SUMMARY_H_
