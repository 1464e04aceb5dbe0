#include "client/cpp/data/labels.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "client/cpp/data/errors.h"
#include "client/cpp/data/folder.h"
#include "client/cpp/data/npy.h"
#include "client/cpp/data/table.h"
#include "client/cpp/data/text.h"
#include "common/limits.h"
#include "re2/re2.h"

namespace quantd {
namespace {

namespace fs = std::filesystem;
using Rows = std::span<const TableRow>;

constexpr LazyRE2 kLabelHeading = {
    R"((?i)[#\s]*(true[ _-]?)?(labels?|class(es)?|targets?|category|y|gt|)"
    R"(ground[ _-]?truth)([ _-]?(id|idx|index|number))?)"};
constexpr LazyRE2 kFileHeading = {
    R"((?i)[#\s]*(file|image|img|path)([ _-]?(name|path|id))?)"};

bool IsClass(double value) {
  return value >= 0 && value <= std::numeric_limits<int32_t>::max() &&
         value == std::floor(value);
}

absl::Status NoClass(std::string_view value) {
  return BadInput(value, " is not a class: a label is a whole number from 0");
}

std::optional<double> Number(std::string_view cell) {
  double value = 0;
  // A comma that is still within a cell is a decimal comma.
  if (!absl::SimpleAtod(absl::StrReplaceAll(cell, {{",", "."}}), &value)) {
    return std::nullopt;
  }
  return value;
}

std::string_view Cell(const TableRow& row, size_t column) {
  return column < row.cells.size() ? row.cells[column] : std::string_view();
}

bool IsFileName(const std::string& cell) {
  return KindOfFile(cell) != FileKind::kOther;
}

bool HasNumber(const TableRow& row) {
  return std::ranges::any_of(
      row.cells, [](const std::string& cell) { return !!Number(cell); });
}

std::vector<size_t> ColumnsHeaded(const TableRow& row, const RE2& heading) {
  std::vector<size_t> columns;
  for (size_t column = 0; column < row.cells.size(); ++column) {
    if (RE2::FullMatch(row.cells[column], heading)) columns.push_back(column);
  }
  return columns;
}

// Removes the header and whatever is above it from `rows`, and returns it.
TableRow TakeHeader(Rows& rows) {
  auto header = std::ranges::find_if(rows, [](const TableRow& row) {
    return !HasNumber(row) && !ColumnsHeaded(row, *kLabelHeading).empty();
  });
  // Numbers above it are labels, unless they are part of a title.
  const auto first_numbers = std::ranges::find_if(rows, HasNumber);
  if (header == rows.end() ||
      (first_numbers < header &&
       first_numbers->cells.size() == header->cells.size() &&
       std::ranges::all_of(first_numbers, header, HasNumber))) {
    if (rows.front().cells == std::vector<std::string>{"", "0"}) {
      header = rows.begin();  // As pandas heads an unnamed series.
    } else if (first_numbers == rows.begin() || first_numbers == rows.end() ||
               std::ranges::any_of((first_numbers - 1)->cells, IsFileName)) {
      return {};
    } else {
      header = first_numbers - 1;
    }
  }
  rows = Rows(header + 1, rows.end());
  return *header;
}

// Whether the first column counts the rows, from 0 or from 1.
bool StartsWithRowNumbers(Rows rows) {
  double next = Number(rows.front().cells[0]) == 0 ? 0 : 1;
  return std::ranges::all_of(rows, [&](const TableRow& row) {
    return Number(row.cells[0]) == next++;
  });
}

absl::StatusOr<size_t> FindLabelColumn(const TableRow& header, Rows rows) {
  const TableRow& first = rows.front();
  std::vector<size_t> columns = ColumnsHeaded(header, *kLabelHeading);
  if (columns.size() == 1) return columns[0];
  const bool headed = !columns.empty();
  for (size_t column = 0; !headed && column < first.cells.size(); ++column) {
    columns.push_back(column);
  }
  std::erase_if(columns,
                [&](size_t column) { return !Number(Cell(first, column)); });
  if (columns.empty()) {
    return Within(absl::StrCat("line ", first.line),
                  NoClass(Quoted(first.cells.back())));
  }
  if (!headed && columns.size() == 2 && columns[0] == 0 &&
      StartsWithRowNumbers(rows)) {
    return columns[1];
  }
  if (columns.size() > 1) {
    return BadInput("line ", first.line, ": either ",
                    Quoted(first.cells[columns[0]]), " or ",
                    Quoted(first.cells[columns[1]]), " could be the label; ",
                    "give the right column, and only it, the header \"label\"");
  }
  return columns[0];
}

std::optional<size_t> FindFileColumn(const TableRow& header,
                                     const TableRow& first) {
  for (size_t column = 0; column < first.cells.size(); ++column) {
    if (IsFileName(first.cells[column])) return column;
  }
  const std::vector<size_t> headed = ColumnsHeaded(header, *kFileHeading);
  return headed.empty() ? std::nullopt : std::optional(headed[0]);
}

// `bare_integers` says whether other labels are written without decimals.
absl::StatusOr<int64_t> ParseClass(std::string_view cell, bool bare_integers) {
  static constexpr LazyRE2 kThousands = {R"([1-9]\d{0,2}[.,]\d{3})"};
  if (bare_integers && RE2::FullMatch(cell, *kThousands)) {
    return BadInput(Quoted(cell), " has either decimals or a thousands ",
                    "separator; write it with digits only");
  }
  const std::optional<double> value = Number(cell);
  if (!value || !IsClass(*value)) return NoClass(Quoted(cell));
  return static_cast<int64_t>(*value);
}

template <typename T>
std::vector<double> ValuesAs(std::string_view bytes) {
  std::vector<double> values;
  for (size_t at = 0; at < bytes.size(); at += sizeof(T)) {
    T value;
    std::memcpy(&value, &bytes[at], sizeof value);
    values.push_back(static_cast<double>(value));
  }
  return values;
}

absl::StatusOr<std::vector<double>> Values(v1::DataType type,
                                           std::string_view bytes) {
  switch (type) {  // clang-format off
    case v1::DATA_TYPE_BOOL:
    case v1::DATA_TYPE_UINT8: return ValuesAs<uint8_t>(bytes);
    case v1::DATA_TYPE_UINT16: return ValuesAs<uint16_t>(bytes);
    case v1::DATA_TYPE_UINT32: return ValuesAs<uint32_t>(bytes);
    case v1::DATA_TYPE_UINT64: return ValuesAs<uint64_t>(bytes);
    case v1::DATA_TYPE_INT8: return ValuesAs<int8_t>(bytes);
    case v1::DATA_TYPE_INT16: return ValuesAs<int16_t>(bytes);
    case v1::DATA_TYPE_INT32: return ValuesAs<int32_t>(bytes);
    case v1::DATA_TYPE_INT64: return ValuesAs<int64_t>(bytes);
    case v1::DATA_TYPE_FLOAT32: return ValuesAs<float>(bytes);
    case v1::DATA_TYPE_FLOAT64: return ValuesAs<double>(bytes);
    default: return BadInput("labels must be integers, float32 or float64");
  }  // clang-format on
}

absl::StatusOr<Labels> ReadNpyLabels(const fs::path& path) {
  ASSIGN_OR_RETURN(const std::shared_ptr<File> spool, File::Temporary());
  ASSIGN_OR_RETURN(const SpooledArray array, NpyArray(path).copy_to(*spool));
  if (std::ranges::count_if(array.shape, [](int64_t n) { return n > 1; }) > 1) {
    return BadInput("expected one class for each sample, but the shape is ",
                    DimensionsText(array.shape),
                    "; of one-hot labels, save the argmax");
  }
  ASSIGN_OR_RETURN(const auto bytes, spool->Read(array.offset, array.bytes));
  ASSIGN_OR_RETURN(const std::vector<double> values, Values(array.type, bytes));
  Labels labels;
  for (const double value : values) {
    if (!IsClass(value)) {
      return Within(absl::StrCat("element ", labels.classes.size()),
                    NoClass(absl::StrCat(value)));
    }
    labels.classes.push_back(static_cast<int64_t>(value));
  }
  return labels;
}

// The ways to name a file, longest first: a/b/c.jpg gives a/b/c, b/c and c.
std::vector<std::string> PathEndings(std::string name) {
  std::ranges::replace(name, '\\', '/');
  if (IsFileName(name)) name.erase(name.rfind('.'));
  std::vector<std::string> endings = {name};
  constexpr size_t kLongestPath = 4096;
  for (size_t at = name.size() - std::min(name.size(), kLongestPath);
       at < name.size(); ++at) {
    if (name[at] == '/') endings.push_back(name.substr(at + 1));
  }
  return endings;
}

}  // namespace

absl::StatusOr<Labels> ParseLabelText(std::string_view bytes) {
  if (bytes.starts_with("PK\3\4") || bytes.starts_with("\xd0\xcf\x11\xe0")) {
    return BadInput("labels are read from .npy, text or CSV, not from a ",
                    "workbook or an archive");
  }
  ASSIGN_OR_RETURN(std::vector<TableRow> table,
                   ParseTable(DecodeTextFile(bytes)));
  if (table.empty()) return BadInput("there are no labels");
  if (table.size() == 1 && std::ranges::all_of(table[0].cells, [](auto& cell) {
        return !!Number(cell);
      })) {
    // A list on one line.
    const TableRow list = std::exchange(table, {})[0];
    for (const std::string& cell : list.cells) {
      table.push_back({list.line, {cell}});
    }
  }
  Rows rows = table;
  const TableRow header = TakeHeader(rows);
  if (rows.empty()) return BadInput("there are no labels below the header");
  ASSIGN_OR_RETURN(const size_t column, FindLabelColumn(header, rows));
  const std::optional<size_t> file_column = FindFileColumn(header, rows[0]);
  const bool bare_integers = std::ranges::any_of(rows, [&](const auto& row) {
    return Cell(row, column).find_first_of(".,") == std::string_view::npos;
  });

  Labels labels;
  for (const TableRow& row : rows) {
    if (row.cells == header.cells) continue;  // Files were joined end to end.
    const std::string line = absl::StrCat("line ", row.line);
    if (row.cells.size() >
        std::max(header.cells.size(), rows[0].cells.size())) {
      return BadInput(line, " has more columns than the first");
    }
    ASSIGN_OR_RETURN(
        labels.classes.emplace_back(),
        Within(line, ParseClass(Cell(row, column), bare_integers)));
    if (file_column) labels.files.emplace_back(Cell(row, *file_column));
  }
  return labels;
}

absl::StatusOr<Labels> ReadLabels(const fs::path& path) {
  ASSIGN_OR_RETURN(const SharedBytes bytes,
                   Within(path.string(), MapInput(path, kMaxLabelFileBytes)));
  return Within(path.string(), KindOfFile(path) == FileKind::kNpy
                                   ? ReadNpyLabels(path)
                                   : ParseLabelText(bytes.view()));
}

absl::StatusOr<std::vector<int64_t>> ClassesOfFiles(
    const Labels& labels, const std::vector<std::string>& files) {
  std::map<std::string, std::vector<size_t>> rows_by_name;
  for (size_t row = 0; row < labels.files.size(); ++row) {
    for (const std::string& name : PathEndings(labels.files[row])) {
      rows_by_name[name].push_back(row);
    }
  }
  std::vector<int64_t> classes;
  std::map<size_t, std::string_view> owners;
  for (const std::string& file : files) {
    const std::vector<std::string> names = PathEndings(file);
    const auto name = std::ranges::find_if(
        names, [&](const auto& n) { return rows_by_name.contains(n); });
    if (name == names.end()) return BadInput("no row names ", file);
    const std::vector<size_t>& rows = rows_by_name[*name];
    classes.push_back(labels.classes[rows[0]]);
    for (const size_t row : rows) {
      if (labels.classes[row] == classes.back()) continue;
      return BadInput("rows that name ", file, " give both ", classes.back(),
                      " and ", labels.classes[row]);
    }
    if (std::ranges::none_of(rows, [&](size_t row) {
          return owners.try_emplace(row, file).second;
        })) {
      return BadInput("the row for ", Quoted(labels.files[rows[0]]),
                      " could mean ", owners[rows[0]], " or ", file);
    }
  }
  return classes;
}

}  // namespace quantd
