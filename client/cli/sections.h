// Text for a terminal, as headings with their lines beside them.
#ifndef QUANTD_CLIENT_CLI_SECTIONS_H_
#define QUANTD_CLIENT_CLI_SECTIONS_H_

#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace quantd {

using Lines = std::vector<std::string>;

struct Section {
  std::string_view heading;
  Lines lines;  // With none, the heading is left out too.
};

// Escapes control characters.
std::string FormatSections(std::initializer_list<Section> sections);

// Leaves at most so many lines, of which the last counts the rest.
void Shorten(Lines& lines, size_t most);

// Joins items with commas, into lines that fit beside a heading.
Lines Wrap(const Lines& items);

}  // namespace quantd

#endif  // QUANTD_CLIENT_CLI_SECTIONS_H_
