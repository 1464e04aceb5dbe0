#include "client/cli/sections.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "client/cpp/data/text.h"

namespace quantd {

std::string FormatSections(std::initializer_list<Section> sections) {
  std::string text;
  for (const Section& section : sections) {
    std::string_view heading = section.heading;
    for (const std::string& line : section.lines) {
      absl::StrAppendFormat(&text, "%-14s%s\n", std::exchange(heading, ""),
                            Printable(line));
    }
  }
  return text;
}

}  // namespace quantd
