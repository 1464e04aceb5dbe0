#include "client/cpp/data/table.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "client/cpp/data/errors.h"

namespace quantd {
namespace {

struct Split {
  std::vector<TableRow> rows;
  size_t divided_rows = 0;  // Those with a separator, even a trailing one.
  int unclosed_quote_line = 0;
};

// `text` ends with a newline.
Split SplitAt(char separator, std::string_view text) {
  Split split;
  int line = 1;
  TableRow row{line};
  std::string cell;
  bool quoted = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char character = text[at];
    if (character == '\n') ++line;
    if (quoted) {
      quoted = character != '"' || text[at + 1] == '"';
      if (quoted) cell.push_back(character);
      if (quoted && character == '"') ++at;
    } else if (character == '"' && cell.empty()) {
      quoted = true;
    } else if (character == ' ' && cell.empty()) {
      continue;
    } else if (character == separator || character == '\n') {
      absl::StripAsciiWhitespace(&cell);
      row.cells.push_back(std::exchange(cell, {}));
      if (character == separator) continue;
      const bool divided = row.cells.size() > 1;
      while (!row.cells.empty() && row.cells.back().empty()) {
        row.cells.pop_back();
      }
      if (!row.cells.empty()) {
        split.divided_rows += divided;
        split.rows.push_back(std::move(row));
      }
      row = {line};
    } else {
      cell.push_back(character);
    }
  }
  if (quoted) split.unclosed_quote_line = row.line;
  return split;
}

}  // namespace

absl::StatusOr<std::vector<TableRow>> ParseTable(std::string_view text) {
  const std::string plain =
      absl::StrReplaceAll(text,
                          {{"\r\n", "\n"}, {"\r", "\n"}, {"\u00a0", " "}}) +
      "\n";
  Split split;
  // The last is the separator of a table with one column.
  for (const char separator : {'\t', ';', ',', '|', ' ', '\0'}) {
    split = SplitAt(separator, plain);
    if (split.divided_rows * 2 > split.rows.size()) break;
  }
  if (split.unclosed_quote_line > 0) {
    return BadInput("line ", split.unclosed_quote_line,
                    ": a quotation mark is never closed");
  }
  return std::move(split.rows);
}

}  // namespace quantd
