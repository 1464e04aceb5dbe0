// Text for a terminal, as headings with their lines beside them.
#ifndef QUANTD_CLIENT_CLI_SECTIONS_H_
#define QUANTD_CLIENT_CLI_SECTIONS_H_

#include <initializer_list>
#include <string>
#include <string_view>

#include "common/lines.h"

namespace quantd {

struct Section {
  std::string_view heading;
  Lines lines;  // With none, the heading is left out too.
};

// Escapes control characters.
std::string FormatSections(std::initializer_list<Section> sections);

}  // namespace quantd

#endif  // QUANTD_CLIENT_CLI_SECTIONS_H_
