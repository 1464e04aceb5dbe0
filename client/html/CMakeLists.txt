# Puts the report's page together, and embeds it as the constant of page.h.
set(scripts words.js elements.js overview.js task.js error_chart.js
            histograms.js layers.js main.js)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page.html
                                       style.css ${scripts})
set(script "")
foreach(file IN LISTS scripts)
  file(READ ${file} text)
  string(APPEND script "${text}")
endforeach()
file(READ style.css style)
file(READ page.html page)
string(CONFIGURE "${page}" page @ONLY)
file(CONFIGURE OUTPUT page.cc @ONLY CONTENT [[
#include "client/html/page.h"

const std::string_view quantd::kReportPage = R"page(@page@)page";
]])

add_library(quantd_page ${CMAKE_CURRENT_BINARY_DIR}/page.cc)
target_include_directories(quantd_page PRIVATE ${PROJECT_SOURCE_DIR})
