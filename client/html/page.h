#ifndef QUANTD_CLIENT_HTML_PAGE_H_
#define QUANTD_CLIENT_HTML_PAGE_H_

#include <string_view>

namespace quantd {

// page.html with its style and scripts, which the build puts together. It has
// the slots {{summary}} and {{report}}.
extern const std::string_view kReportPage;

// The same for console/page.html, which has the slot {{server}}.
extern const std::string_view kConsolePage;

}  // namespace quantd

#endif  // QUANTD_CLIENT_HTML_PAGE_H_
