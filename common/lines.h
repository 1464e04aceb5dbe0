// Lists as lines of text.
#ifndef QUANTD_COMMON_LINES_H_
#define QUANTD_COMMON_LINES_H_

#include <cstddef>
#include <string>
#include <vector>

namespace quantd {

using Lines = std::vector<std::string>;

// Leaves at most so many lines, of which the last counts the rest.
void Shorten(Lines& lines, size_t most);

// Joins items with commas, into lines that fit beside a heading.
Lines Wrap(const Lines& items);

}  // namespace quantd

#endif  // QUANTD_COMMON_LINES_H_
