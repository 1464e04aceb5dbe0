#include "client/cli/sections.h"

#include <utility>

#include "absl/strings/str_cat.h"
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

void Shorten(Lines& lines, size_t most) {
  if (lines.size() <= most) return;
  const size_t rest = lines.size() - most + 1;
  lines.resize(most);
  lines.back() = absl::StrCat("and ", rest, " more");
}

Lines Wrap(const Lines& items) {
  constexpr size_t kWidth = 84;
  Lines lines;
  for (const std::string& item : items) {
    if (!lines.empty()) lines.back() += ',';
    if (lines.empty() || lines.back().size() + item.size() >= kWidth) {
      lines.push_back(item);
    } else {
      absl::StrAppend(&lines.back(), " ", item);
    }
  }
  return lines;
}

}  // namespace quantd
