#include "client/cli/summary.h"

#include "client/cli/sections.h"
#include "common/report_words.h"

namespace quantd {

std::string FormatRows(
    const google::protobuf::RepeatedPtrField<v1::SummaryRow>& rows) {
  std::string text;
  for (const v1::SummaryRow& row : rows) {
    text += FormatSections(
        {{row.heading(), Lines(row.lines().begin(), row.lines().end())}});
  }
  return text;
}

std::string Summary(const v1::Report& report) {
  const v1::Verdict& verdict = report.verdict();
  Lines no_rows;
  if (!report.outputs().empty() && report.summary().empty()) {
    no_rows = {
        "An older release made this report, so they are only in its fields and "
        "on its page."};
  }
  return FormatSections({{Heading(report), {verdict.summary()}},
                         {"Try next", Lines(verdict.advice().begin(),
                                            verdict.advice().end())}}) +
         FormatRows(report.summary()) +
         FormatSections({{"Figures", no_rows},
                         {"Warnings", Lines(report.warnings().begin(),
                                            report.warnings().end())}});
}

}  // namespace quantd
