#include "client/cpp/data/npy.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "client/cpp/data/errors.h"
#include "client/cpp/data/text.h"
#include "common/limits.h"
#include "re2/re2.h"

namespace quantd {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

struct NpyHeader {
  v1::DataType type = v1::DATA_TYPE_UNSPECIFIED;
  Dimensions shape;
  char kind = 0;  // NumPy's letter for the type.
  uint64_t element_bytes = 0;
  bool big_endian = false;
  bool fortran_order = false;
};

absl::Status ParseType(std::string_view text, NpyHeader& header) {
  static constexpr std::pair<std::string_view, v1::DataType> kTypes[] = {
      {"b1", v1::DATA_TYPE_BOOL},    {"f2", v1::DATA_TYPE_FLOAT16},
      {"f4", v1::DATA_TYPE_FLOAT32}, {"f8", v1::DATA_TYPE_FLOAT64},
      {"i1", v1::DATA_TYPE_INT8},    {"i2", v1::DATA_TYPE_INT16},
      {"i4", v1::DATA_TYPE_INT32},   {"i8", v1::DATA_TYPE_INT64},
      {"u1", v1::DATA_TYPE_UINT8},   {"u2", v1::DATA_TYPE_UINT16},
      {"u4", v1::DATA_TYPE_UINT32},  {"u8", v1::DATA_TYPE_UINT64}};
  static constexpr LazyRE2 kDescr = {
      R"(['"]descr['"]\s*:\s*['"]([<>|=]?)(\w[^'"]*)['"])"};
  static constexpr LazyRE2 kString = {R"([SU]([1-9]\d{0,5}))"};
  std::string order;
  std::string code;
  if (!RE2::PartialMatch(text, *kDescr, &order, &code)) {
    return BadInput("the header gives no plain element type; save the fields ",
                    "of a structured array as arrays of their own");
  }
  header.big_endian = order == ">";
  header.kind = code[0];
  if (header.kind == 'O') {
    return BadInput("the array holds pickled Python objects, which are never ",
                    "loaded; save numeric arrays, and samples of different ",
                    "shapes in files of their own");
  }
  if (RE2::FullMatch(code, *kString, &header.element_bytes)) {
    header.type = v1::DATA_TYPE_STRING;
    if (header.kind == 'U') header.element_bytes *= 4;
    return absl::OkStatus();
  }
  for (const auto& [name, type] : kTypes) {
    if (name != code) continue;
    header.type = type;
    header.element_bytes = BytesPerElement(type);
    return absl::OkStatus();
  }
  return BadInput("the element type ", Quoted(code), " is not supported");
}

// The header is the text of a Python dictionary.
absl::StatusOr<NpyHeader> ParseHeader(std::string_view text) {
  static constexpr LazyRE2 kOrder = {
      R"(['"]fortran_order['"]\s*:\s*(True|False))"};
  static constexpr LazyRE2 kShape = {R"(['"]shape['"]\s*:\s*\(([^)]*)\))"};
  NpyHeader header;
  RETURN_IF_ERROR(ParseType(text, header));
  std::string_view order;
  std::string_view shape;
  if (!RE2::PartialMatch(text, *kOrder, &order) ||
      !RE2::PartialMatch(text, *kShape, &shape)) {
    return BadInput("the header is damaged: ", Quoted(text));
  }
  header.fortran_order = order == "True";
  // Python 2 wrote long integers as 3L.
  for (const std::string_view extent :
       absl::StrSplit(shape, absl::ByAnyChar(",L"), absl::SkipWhitespace())) {
    if (!absl::SimpleAtoi(extent, &header.shape.emplace_back())) {
      return BadInput("the header's shape is damaged: ", Quoted(shape));
    }
  }
  return header;
}

absl::StatusOr<NpyHeader> ReadHeader(ReadNext read) {
  ASSIGN_OR_RETURN(const std::string start, read(kMagic.size() + 2));
  if (!start.starts_with(kMagic)) {
    return BadInput(start[0] == '\x80'
                        ? "this is a Python pickle, which is never loaded"
                        : "not a NumPy array",
                    "; write it with numpy.save");
  }
  const int version = static_cast<uint8_t>(start[kMagic.size()]);
  if (version < 1 || version > 3) {
    return BadInput("version ", version, " of the .npy format is unknown");
  }
  ASSIGN_OR_RETURN(const std::string length_bytes, read(version == 1 ? 2 : 4));
  uint32_t length = 0;
  std::memcpy(&length, length_bytes.data(), length_bytes.size());
  if (length > kMaxArrayHeaderBytes) {
    return BadInput("the header has ", length, " bytes; the limit is ",
                    kMaxArrayHeaderBytes);
  }
  ASSIGN_OR_RETURN(const std::string text, read(length));
  return ParseHeader(text);
}

// Appends elements in the order in which `read` gives them, in the API's form.
absl::Status AppendElements(ReadNext read, const NpyHeader& header,
                            uint64_t bytes, File& spool) {
  const uint64_t width = header.element_bytes;
  const uint64_t step = std::max<uint64_t>(kChunkBytes / width, 1) * width;
  for (uint64_t done = 0; done < bytes; done += step) {
    ASSIGN_OR_RETURN(std::string chunk, read(std::min(step, bytes - done)));
    if (header.type == v1::DATA_TYPE_STRING) {
      std::string strings;
      for (size_t at = 0; at < chunk.size(); at += width) {
        std::string text = chunk.substr(at, width);
        if (header.kind == 'U') {
          text = ToUtf8(text, header.big_endian ? "UTF-32BE" : "UTF-32LE");
        }
        text.erase(text.find_last_not_of('\0') + 1);
        AppendStringElement(text, strings);
      }
      chunk = std::move(strings);
    } else if (header.big_endian) {
      for (auto at = chunk.begin(); at != chunk.end(); at += width) {
        std::reverse(at, at + width);
      }
    }
    RETURN_IF_ERROR(spool.Append(chunk));
  }
  return absl::OkStatus();
}

// Where the element with a row-major index is in column-major order.
uint64_t ColumnMajorIndex(uint64_t index, std::span<const int64_t> shape) {
  uint64_t result = 0;
  for (auto extent = shape.rbegin(); extent != shape.rend(); ++extent) {
    result = (result * *extent) + (index % *extent);
    index /= *extent;
  }
  return result;
}

// Transposes tile by tile, in fixed memory. A row is one index of the first
// axis, along which the source is contiguous; the target is along columns.
absl::Status ToRowMajor(const File& source, const Dimensions& shape,
                        uint64_t width, File& target) {
  const uint64_t rows = shape[0];
  const uint64_t columns = source.size() / width / rows;
  const uint64_t tile_rows = std::min<uint64_t>(
      rows, std::clamp<uint64_t>(kChunkBytes / width, 1, 512));
  const uint64_t tile_columns =
      std::max<uint64_t>(kChunkBytes / width / tile_rows, 1);
  for (uint64_t top = 0; top < rows; top += tile_rows) {
    const uint64_t height = std::min(tile_rows, rows - top);
    for (uint64_t left = 0; left < columns; left += tile_columns) {
      std::vector<std::string> tile(height);
      const uint64_t right = std::min(left + tile_columns, columns);
      for (uint64_t column = left; column < right; ++column) {
        const uint64_t first =
            (ColumnMajorIndex(column, std::span(shape).subspan(1)) * rows) +
            top;
        ASSIGN_OR_RETURN(const std::string run,
                         source.Read(first * width, height * width));
        for (uint64_t row = 0; row < height; ++row) {
          tile[row].append(run, row * width, width);
        }
      }
      for (uint64_t row = 0; row < height; ++row) {
        RETURN_IF_ERROR(
            target.Write((((top + row) * columns) + left) * width, tile[row]));
      }
    }
  }
  return absl::OkStatus();
}

// Reads a file from its start.
auto Sequentially(const File& file) {
  return [&file, offset = uint64_t{0}](uint64_t length) mutable {
    return file.Read(std::exchange(offset, offset + length), length);
  };
}

absl::Status AppendFortranElements(ReadNext read, NpyHeader header,
                                   uint64_t bytes, File& spool) {
  std::erase(header.shape, 1);
  if (header.shape.size() < 2 || bytes == 0) {
    return AppendElements(read, header, bytes, spool);
  }
  ASSIGN_OR_RETURN(const std::shared_ptr<File> stored, File::Temporary());
  for (uint64_t done = 0; done < bytes; done += kChunkBytes) {
    ASSIGN_OR_RETURN(const std::string chunk,
                     read(std::min(kChunkBytes, bytes - done)));
    RETURN_IF_ERROR(stored->Append(chunk));
  }
  ASSIGN_OR_RETURN(const std::shared_ptr<File> ordered, File::Temporary());
  RETURN_IF_ERROR(
      ToRowMajor(*stored, header.shape, header.element_bytes, *ordered));
  auto read_ordered = Sequentially(*ordered);
  return AppendElements(read_ordered, header, bytes, spool);
}

}  // namespace

absl::StatusOr<SpooledArray> CopyNpy(ReadNext read, uint64_t stream_bytes,
                                     File& spool) {
  uint64_t left = stream_bytes;
  const auto read_header = [&](uint64_t length) -> absl::StatusOr<std::string> {
    if (length > left) return BadInput("truncated within the header");
    left -= length;
    return read(length);
  };
  ASSIGN_OR_RETURN(const NpyHeader header, ReadHeader(read_header));
  ASSIGN_OR_RETURN(const uint64_t bytes,
                   CheckedArrayBytes(header.shape, header.element_bytes));
  if (bytes != left) {
    // Several numpy.save calls on one open file leave more than one array.
    return BadInput(bytes > left ? "truncated" : "more than one array",
                    ": the shape ", DimensionsText(header.shape), " takes ",
                    bytes, " bytes, and there are ", left);
  }
  ASSIGN_OR_RETURN(const uint64_t offset, StartArray(spool));
  RETURN_IF_ERROR(header.fortran_order
                      ? AppendFortranElements(read, header, bytes, spool)
                      : AppendElements(read, header, bytes, spool));
  return SpooledArray{header.type, header.shape, offset, spool.size() - offset};
}

StoredArray NpyArray(const std::filesystem::path& path) {
  return {.copy_to = [path](File& spool) -> absl::StatusOr<SpooledArray> {
    ASSIGN_OR_RETURN(const std::shared_ptr<File> file, File::Open(path));
    auto read = Sequentially(*file);
    return CopyNpy(read, file->size(), spool);
  }};
}

}  // namespace quantd
