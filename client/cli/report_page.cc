#include "client/cli/report_page.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_replace.h"
#include "client/cli/json.h"
#include "client/cli/summary.h"
#include "client/html/page.h"

namespace quantd {

std::string EscapeHtml(std::string_view text) {
  return absl::StrReplaceAll(text, {{"&", "&amp;"}, {"<", "&lt;"}});
}

absl::StatusOr<std::string> ReportPage(const v1::Report& report) {
  ASSIGN_OR_RETURN(const std::string json, ToJson(report, /*indented=*/false));
  // Without a "<", neither text can end its element. The slots are filled in
  // one pass, so a name cannot pose as one.
  const std::string summary = EscapeHtml(Summary(report));
  const std::string data = absl::StrReplaceAll(json, {{"<", "\\u003c"}});
  return absl::StrReplaceAll(kReportPage,
                             {{"{{summary}}", summary}, {"{{report}}", data}});
}

}  // namespace quantd
