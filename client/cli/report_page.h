#ifndef QUANTD_CLIENT_CLI_REPORT_PAGE_H_
#define QUANTD_CLIENT_CLI_REPORT_PAGE_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "quantd/v1/report.pb.h"

namespace quantd {

// A report as an HTML page that needs no other file.
absl::StatusOr<std::string> ReportPage(const v1::Report& report);

// For the text of an element, not for an attribute.
std::string EscapeHtml(std::string_view text);

}  // namespace quantd

#endif  // QUANTD_CLIENT_CLI_REPORT_PAGE_H_
