#include "engine/plan/tensor_file.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "engine/base/invalid.h"
#include "engine/base/json.h"
#include "google/protobuf/json/json.h"

namespace quantd {
namespace {

// Of the tensors that this engine writes: a plan's weights have it too.
constexpr std::string_view kTensorFileVersion = "2";

using TypeName = std::pair<DType, std::string_view>;
constexpr auto kTypes = std::to_array<TypeName>({{DType::kBool, "BOOL"},
                                                 {DType::kUint8, "U8"},
                                                 {DType::kInt8, "I8"},
                                                 {DType::kFloat16, "F16"},
                                                 {DType::kFloat32, "F32"},
                                                 {DType::kInt32, "I32"},
                                                 {DType::kFloat64, "F64"},
                                                 {DType::kInt64, "I64"}});

absl::StatusOr<Tensor> ReadEntry(const Json& entry, const SharedBytes& data) {
  const auto* type = std::ranges::find(
      kTypes, Member(entry, "dtype").string_value(), &TypeName::second);
  const Shape offsets = WholeNumbersIn(Member(entry, "data_offsets"));
  Shape shape = WholeNumbersIn(Member(entry, "shape"));
  if (type == kTypes.end() || offsets.size() != 2) {
    return Invalid("has no type or no place");
  }
  ASSIGN_OR_RETURN(const uint64_t size, CheckedByteSize(type->first, shape));
  if (offsets[0] < 0 || std::cmp_greater(offsets[1], data.size()) ||
      std::cmp_not_equal(offsets[1] - offsets[0], size)) {
    return Invalid("does not fit its place");
  }
  return Tensor(type->first, std::move(shape), data.Slice(offsets[0], size));
}

}  // namespace

bool FitsTensorFile(DType type) {
  return std::ranges::count(kTypes, type, &TypeName::first) > 0;
}

std::vector<SharedBytes> PiecesOf(const TensorFile& tensors) {
  std::vector<SharedBytes> pieces(1);
  std::string header = absl::StrCat(R"({"__metadata__":{"format_version":")",
                                    kTensorFileVersion, "\"}");
  uint64_t offset = 0;
  // The format allows no gaps, but this order aligns every tensor.
  for (const int bits : {64, 32, 16, 8}) {
    for (const auto& [name, tensor] : tensors) {
      if (BitWidth(tensor.type()) != bits) continue;
      const uint64_t start =
          std::exchange(offset, offset + tensor.bytes().size());
      absl::StrAppend(
          &header, ",\"", name, R"(":{"dtype":")",
          std::ranges::find(kTypes, tensor.type(), &TypeName::first)->second,
          R"(","shape":[)", absl::StrJoin(tensor.shape(), ","),
          R"(],"data_offsets":[)", start, ",", offset, "]}");
      pieces.push_back(tensor.shared_bytes());
    }
  }
  header += '}';
  header.append(-header.size() % sizeof(uint64_t), ' ');
  const uint64_t size = header.size();
  header.insert(0, reinterpret_cast<const char*>(&size), sizeof(size));
  pieces[0] = SharedBytes(std::move(header));
  return pieces;
}

absl::StatusOr<TensorFile> ReadTensorFile(const SharedBytes& file) {
  uint64_t size = 0;
  if (file.size() >= sizeof(size)) {
    std::memcpy(&size, file.view().data(), sizeof(size));
  }
  Json header;
  if (size == 0 || size > file.size() - sizeof(size) ||
      !google::protobuf::json::JsonStringToMessage(
           file.view().substr(sizeof(size), size), &header)
           .ok() ||
      Member(header, "__metadata__", "format_version").string_value() !=
          kTensorFileVersion) {
    return Invalid("is not in format ", kTensorFileVersion);
  }
  const SharedBytes data = file.Slice(sizeof(size) + size, file.size());
  TensorFile tensors;
  for (const auto& [name, entry] : header.struct_value().fields()) {
    if (name == "__metadata__") continue;
    ASSIGN_OR_RETURN(tensors[name], ReadEntry(entry, data),
                     _.SetPrepend() << "has a tensor '" << name << "' that ");
  }
  return tensors;
}

}  // namespace quantd
