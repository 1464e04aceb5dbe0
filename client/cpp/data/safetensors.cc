#include "client/cpp/data/safetensors.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "client/cpp/data/errors.h"
#include "client/cpp/data/text.h"
#include "common/limits.h"

namespace quantd {
namespace {

using Json = nlohmann::json;

// One tensor in the header. The range counts from the header's end.
struct Entry {
  std::string type;
  Dimensions shape;
  uint64_t begin = 0;
  uint64_t end = 0;
};

absl::StatusOr<v1::DataType> ParseType(std::string_view code) {
  static constexpr std::pair<std::string_view, v1::DataType> kTypes[] = {
      {"BOOL", v1::DATA_TYPE_BOOL},   {"BF16", v1::DATA_TYPE_BFLOAT16},
      {"F16", v1::DATA_TYPE_FLOAT16}, {"F32", v1::DATA_TYPE_FLOAT32},
      {"F64", v1::DATA_TYPE_FLOAT64}, {"I8", v1::DATA_TYPE_INT8},
      {"I16", v1::DATA_TYPE_INT16},   {"I32", v1::DATA_TYPE_INT32},
      {"I64", v1::DATA_TYPE_INT64},   {"U8", v1::DATA_TYPE_UINT8},
      {"U16", v1::DATA_TYPE_UINT16},  {"U32", v1::DATA_TYPE_UINT32},
      {"U64", v1::DATA_TYPE_UINT64}};
  for (const auto& [name, type] : kTypes) {
    if (name == code) return type;
  }
  return BadInput("the element type ", Quoted(code), " is not supported");
}

bool IsIntegerList(const Json& entry, const char* key) {
  return entry.contains(key) && entry[key].is_array() &&
         std::ranges::all_of(entry[key], &Json::is_number_unsigned);
}

absl::StatusOr<Entry> ParseEntry(const Json& entry) {
  if (!entry.contains("dtype") || !entry["dtype"].is_string() ||
      !IsIntegerList(entry, "shape") || !IsIntegerList(entry, "data_offsets") ||
      entry["data_offsets"].size() != 2) {
    return BadInput("expected a dtype, a shape and two data_offsets");
  }
  return Entry{entry["dtype"], entry["shape"], entry["data_offsets"][0],
               entry["data_offsets"][1]};
}

absl::StatusOr<SpooledArray> CopyEntry(const File& file, uint64_t data_start,
                                       const Entry& entry, File& spool) {
  ASSIGN_OR_RETURN(const v1::DataType type, ParseType(entry.type));
  ASSIGN_OR_RETURN(const uint64_t bytes,
                   CheckedArrayBytes(entry.shape, BytesPerElement(type)));
  if (entry.end < entry.begin || entry.end - entry.begin != bytes) {
    return BadInput("the shape ", DimensionsText(entry.shape), " takes ", bytes,
                    " bytes, but the offsets are ", entry.begin, " and ",
                    entry.end);
  }
  if (entry.end > file.size() - data_start) {
    return BadInput("truncated: the data should reach byte ", entry.end,
                    ", and ends at ", file.size() - data_start);
  }
  ASSIGN_OR_RETURN(const uint64_t offset, StartArray(spool));
  RETURN_IF_ERROR(file.ReadChunks(
      data_start + entry.begin, bytes,
      [&](std::string_view chunk) { return spool.Append(chunk); }));
  return SpooledArray{type, entry.shape, offset, bytes};
}

}  // namespace

absl::StatusOr<std::vector<StoredArray>> ListSafetensors(
    const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const std::shared_ptr<File> file, File::Open(path));
  uint64_t length = 0;
  ASSIGN_OR_RETURN(const std::string start, file->Read(0, sizeof length));
  std::memcpy(&length, start.data(), sizeof length);
  if (length > kMaxArrayHeaderBytes) {
    return BadInput("not a .safetensors file, or its header is over the limit ",
                    "of ", kMaxArrayHeaderBytes, " bytes");
  }
  ASSIGN_OR_RETURN(const std::string text, file->Read(sizeof length, length));
  const Json header = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) {
    return BadInput("not a .safetensors file: its header is no JSON object");
  }
  const uint64_t data_start = sizeof length + length;
  std::vector<StoredArray> arrays;
  for (const auto& [name, value] : header.items()) {
    if (name == "__metadata__") continue;
    ASSIGN_OR_RETURN(const Entry entry,
                     Within(Quoted(name), ParseEntry(value)));
    arrays.push_back({name, [file, data_start, entry](File& spool) {
                        return CopyEntry(*file, data_start, entry, spool);
                      }});
  }
  return arrays;
}

}  // namespace quantd
