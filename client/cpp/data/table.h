#ifndef QUANTD_CLIENT_CPP_DATA_TABLE_H_
#define QUANTD_CLIENT_CPP_DATA_TABLE_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace quantd {

struct TableRow {
  int line = 0;                    // Where it starts, from 1.
  std::vector<std::string> cells;  // Trimmed. The last is not empty.
};

// Splits CSV or a relative of it: the separator is whichever of tab, semicolon,
// comma, bar and space divides most rows. Empty rows are left out.
absl::StatusOr<std::vector<TableRow>> ParseTable(std::string_view text);

}  // namespace quantd

#endif  // QUANTD_CLIENT_CPP_DATA_TABLE_H_
