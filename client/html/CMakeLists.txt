# Puts the pages together, and embeds them as the constants of page.h.
set(scripts words.js elements.js overview.js task.js error_chart.js
            histograms.js layers.js main.js)
set(console_scripts
    words.js elements.js overview.js task.js console/calls.js console/dialogs.js
    console/plot.js console/comparison.js console/job_row.js console/main.js)

function(read_files variable)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
  set(all "")
  foreach(file IN LISTS ARGN)
    file(READ ${file} text)
    string(APPEND all "${text}")
  endforeach()
  set(${variable} "${all}" PARENT_SCOPE)
endfunction()

function(fill_page variable template styles script_files)
  read_files(page ${template})
  read_files(style ${styles})
  read_files(script ${script_files})
  string(CONFIGURE "${page}" page @ONLY)
  set(${variable} "${page}" PARENT_SCOPE)
endfunction()

fill_page(report page.html style.css "${scripts}")
fill_page(console console/page.html "style.css;console/style.css"
          "${console_scripts}")
file(CONFIGURE OUTPUT page.cc @ONLY CONTENT [[
#include "client/html/page.h"

const std::string_view quantd::kReportPage = R"page(@report@)page";
const std::string_view quantd::kConsolePage = R"page(@console@)page";
]])

add_library(quantd_page ${CMAKE_CURRENT_BINARY_DIR}/page.cc)
target_include_directories(quantd_page PRIVATE ${PROJECT_SOURCE_DIR})
