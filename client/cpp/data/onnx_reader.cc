#include "client/cpp/data/onnx_reader.h"

#include <algorithm>
#include <memory>
#include <system_error>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"
#include "client/cpp/data/errors.h"
#include "client/cpp/data/text.h"
#include "client/cpp/data/wire.h"
#include "common/limits.h"

namespace quantd {
namespace {

namespace fs = std::filesystem;

// Field numbers from onnx.proto, each after its message's name.
constexpr int kModelGraph = 7;
constexpr int kGraphInitializer = 5;
constexpr int kGraphInput = 11;
constexpr int kGraphOutput = 12;
constexpr int kGraphSparseInitializer = 15;
constexpr int kSparseValues = 1;
constexpr int kValueName = 1;
constexpr int kValueType = 2;
constexpr int kTypeTensor = 1;
constexpr int kTensorTypeElement = 1;
constexpr int kTensorTypeShape = 2;
constexpr int kShapeDimension = 1;
constexpr int kDimensionValue = 1;
constexpr int kEntryKey = 1;
constexpr int kEntryValue = 2;
constexpr int kTensorDims = 1;
constexpr int kTensorDataType = 2;
constexpr int kTensorFloatData = 4;
constexpr int kTensorInt32Data = 5;
constexpr int kTensorStringData = 6;
constexpr int kTensorInt64Data = 7;
constexpr int kTensorName = 8;
constexpr int kTensorRawData = 9;
constexpr int kTensorDoubleData = 10;
constexpr int kTensorUint64Data = 11;
constexpr int kTensorExternalData = 13;
constexpr int kTensorDataLocation = 14;

enum Message { kModel, kFunction, kGraph, kNode, kAttribute, kSparse, kTensor };

// Every field on a way from a model to a tensor.
constexpr struct {
  Message parent;
  int number;
  Message child;
} kWaysToTensors[] = {
    {kModel, kModelGraph, kGraph},
    {kModel, /*functions*/ 25, kFunction},
    {kFunction, /*node*/ 7, kNode},
    {kFunction, /*attribute_proto*/ 11, kAttribute},
    {kGraph, /*node*/ 1, kNode},
    {kGraph, kGraphInitializer, kTensor},
    {kGraph, kGraphSparseInitializer, kSparse},
    {kNode, /*attribute*/ 5, kAttribute},
    {kAttribute, /*t*/ 5, kTensor},
    {kAttribute, /*g*/ 6, kGraph},
    {kAttribute, /*tensors*/ 10, kTensor},
    {kAttribute, /*graphs*/ 11, kGraph},
    {kAttribute, /*sparse_tensor*/ 22, kSparse},
    {kAttribute, /*sparse_tensors*/ 23, kSparse},
    {kSparse, kSparseValues, kTensor},
    {kSparse, /*indices*/ 2, kTensor},
};

absl::Status AddLocation(std::string_view tensor,
                         std::set<std::string>& locations) {
  ASSIGN_OR_RETURN(const int64_t external,
                   FindInteger(tensor, kTensorDataLocation));
  if (external == 0) return absl::OkStatus();
  return ForEachField(
      tensor, kTensorExternalData, [&](std::string_view entry) -> absl::Status {
        ASSIGN_OR_RETURN(const auto key, FindField(entry, kEntryKey));
        ASSIGN_OR_RETURN(const auto value, FindField(entry, kEntryValue));
        if (key == "location") locations.emplace(value);
        return absl::OkStatus();
      });
}

// `depth` counts the graphs around the message.
absl::Status CollectLocations(Message kind, std::string_view message, int depth,
                              std::set<std::string>& locations) {
  if (kind == kTensor) return AddLocation(message, locations);
  if (kind == kGraph && depth++ > kMaxNestingDepth) {
    return BadInput("its graphs nest deeper than the limit of ",
                    kMaxNestingDepth);
  }
  return ForEachField(message, [&](int number, std::string_view payload) {
    for (const auto& way : kWaysToTensors) {
      if (way.parent == kind && way.number == number) {
        return CollectLocations(way.child, payload, depth, locations);
      }
    }
    return absl::OkStatus();
  });
}

v1::DataType KnownType(int64_t number) {
  return std::in_range<int>(number) && v1::DataType_IsValid(number)
             ? static_cast<v1::DataType>(number)
             : v1::DATA_TYPE_UNSPECIFIED;
}

absl::StatusOr<ModelInput> ParsePort(std::string_view value) {
  ASSIGN_OR_RETURN(const auto name, FindField(value, kValueName));
  ASSIGN_OR_RETURN(const auto type, FindField(value, kValueType));
  ASSIGN_OR_RETURN(const auto tensor, FindField(type, kTypeTensor));
  ASSIGN_OR_RETURN(const auto element, FindInteger(tensor, kTensorTypeElement));
  ModelInput input{std::string(name), KnownType(element)};
  const auto add_axis = [&](std::string_view axis) -> absl::Status {
    ASSIGN_OR_RETURN(const int64_t extent,
                     FindInteger(axis, kDimensionValue, kAnyExtent));
    input.shape->push_back(std::max(extent, kAnyExtent));
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(
      ForEachField(tensor, kTensorTypeShape, [&](std::string_view shape) {
        input.shape.emplace();
        return ForEachField(shape, kShapeDimension, add_axis);
      }));
  return input;
}

absl::StatusOr<std::vector<ModelInput>> ParseInputs(std::string_view graph) {
  std::vector<ModelInput> inputs;
  std::set<std::string_view> weights;
  RETURN_IF_ERROR(ForEachField(
      graph, [&](int number, std::string_view payload) -> absl::Status {
        if (number == kGraphInput) {
          ASSIGN_OR_RETURN(inputs.emplace_back(), ParsePort(payload));
          const std::string& name = inputs.back().name;
          if (ToUtf8(name, "UTF-8") != name) {
            return BadInput("the name of input ", Quoted(name),
                            " is not UTF-8");
          }
        }
        if (number == kGraphSparseInitializer) {
          ASSIGN_OR_RETURN(payload, FindField(payload, kSparseValues));
        }
        if (number == kGraphInitializer || number == kGraphSparseInitializer) {
          ASSIGN_OR_RETURN(const auto name, FindField(payload, kTensorName));
          weights.insert(name);
        }
        return absl::OkStatus();
      }));
  std::erase_if(inputs, [&](const ModelInput& input) {
    return weights.contains(input.name);
  });
  return inputs;
}

// `folder` is canonical.
absl::StatusOr<fs::path> ResolveLocation(const fs::path& folder,
                                         const std::string& location) {
  const fs::path relative = fs::path(location).lexically_normal();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == ".." ||
      location.find('\0') != std::string::npos) {
    return BadInput("not a path within the model's folder");
  }
  std::error_code error;
  fs::path real = fs::canonical(folder / relative, error);
  if (error) return BadInput(error.message());
  if (std::ranges::mismatch(folder, real).in1 != folder.end()) {
    return BadInput("a link that leaves the model's folder is not followed; ",
                    "copy the file there");
  }
  return real;
}

absl::StatusOr<LocalModel> ReadModel(const fs::path& path) {
  ASSIGN_OR_RETURN(const SharedBytes bytes, MapInput(path, kMaxOnnxFileBytes));
  if (bytes.view().starts_with("version https://git-lfs")) {
    return BadInput("this is a Git LFS pointer, not an ONNX model; fetch the ",
                    "model with `git lfs pull`");
  }
  ASSIGN_OR_RETURN(
      ModelOutline outline,
      Within("not a valid ONNX model", ParseModelOutline(bytes.view())));
  LocalModel model{.path = path,
                   .inputs = std::move(outline.inputs),
                   .outputs = std::move(outline.outputs)};
  // The model may itself be a link. Its folder is the one that holds the link.
  std::error_code error;
  const fs::path folder = fs::canonical(path.parent_path() / ".", error);
  if (error) return BadInput(error.message());
  uint64_t total = bytes.size();
  for (const std::string& location : outline.external_locations) {
    const std::string place = "external data " + Quoted(location);
    ASSIGN_OR_RETURN(const fs::path real,
                     Within(place, ResolveLocation(folder, location)));
    ASSIGN_OR_RETURN(const auto file, Within(place, File::Open(real)));
    total += file->size();
    if (total > kMaxModelBytes) {
      return BadInput("with its external data the model is over the limit of ",
                      kMaxModelBytes / kGiB, " GiB");
    }
    model.external_files.emplace(location, real);
  }
  return model;
}

// Appends the elements, from whichever field holds them, and counts them.
absl::StatusOr<uint64_t> AppendElements(std::string_view tensor,
                                        v1::DataType type, File& spool) {
  const int width = BytesPerElement(type);
  const uint64_t start = spool.size();
  uint64_t strings = 0;
  RETURN_IF_ERROR(ForEachField(
      tensor, [&](int number, std::string_view payload) -> absl::Status {
        std::string converted;
        if (type == v1::DATA_TYPE_STRING) {
          if (number != kTensorStringData) return absl::OkStatus();
          ++strings;
          AppendStringElement(payload, converted);
        } else if (number == kTensorRawData || number == kTensorFloatData ||
                   number == kTensorDoubleData) {
          return spool.Append(payload);
        } else if (number == kTensorInt32Data || number == kTensorInt64Data ||
                   number == kTensorUint64Data) {
          RETURN_IF_ERROR(ForEachVarint(payload, [&](int64_t value) {
            converted.append(reinterpret_cast<const char*>(&value), width);
          }));
        }
        return spool.Append(converted);
      }));
  if (type == v1::DATA_TYPE_STRING) return strings;
  const uint64_t bytes = spool.size() - start;
  if (bytes % width != 0) return BadInput("the data ends within an element");
  return bytes / width;
}

absl::StatusOr<SpooledArray> CopyTensor(std::string_view tensor, File& spool) {
  ASSIGN_OR_RETURN(const int64_t type, FindInteger(tensor, kTensorDataType));
  SpooledArray array{.type = KnownType(type)};
  if (array.type == v1::DATA_TYPE_UNSPECIFIED) {
    return BadInput("ONNX's element type ", type, " is not supported");
  }
  RETURN_IF_ERROR(ForEachField(tensor, kTensorDims, [&](std::string_view dims) {
    return ForEachVarint(
        dims, [&](int64_t extent) { array.shape.push_back(extent); });
  }));
  const int width = std::max(BytesPerElement(array.type), 1);
  ASSIGN_OR_RETURN(const uint64_t bytes, CheckedArrayBytes(array.shape, width));
  ASSIGN_OR_RETURN(array.offset, StartArray(spool));
  ASSIGN_OR_RETURN(const uint64_t count,
                   AppendElements(tensor, array.type, spool));
  if (count != bytes / width) {
    return BadInput("the shape ", DimensionsText(array.shape), " takes ",
                    bytes / width, " elements, and the file holds ", count);
  }
  array.bytes = spool.size() - array.offset;
  return array;
}

}  // namespace

std::string ModelInput::ShapeText() const {
  if (!shape) return "any shape";
  const auto append = [](std::string* text, int64_t extent) {
    text->append(extent == kAnyExtent ? "?" : std::to_string(extent));
  };
  return absl::StrCat("[", absl::StrJoin(*shape, ", ", append), "]");
}

absl::StatusOr<ModelOutline> ParseModelOutline(std::string_view model) {
  ModelOutline outline;
  RETURN_IF_ERROR(
      CollectLocations(kModel, model, 0, outline.external_locations));
  ASSIGN_OR_RETURN(const auto graph, FindField(model, kModelGraph));
  if (graph.empty()) return BadInput("it has no graph");
  ASSIGN_OR_RETURN(outline.inputs, ParseInputs(graph));
  RETURN_IF_ERROR(ForEachField(
      graph, kGraphOutput, [&](std::string_view value) -> absl::Status {
        ASSIGN_OR_RETURN(outline.outputs.emplace_back(), ParsePort(value));
        return absl::OkStatus();
      }));
  return outline;
}

absl::StatusOr<LocalModel> ReadLocalModel(const fs::path& path) {
  return Within(path.string(), ReadModel(path));
}

absl::StatusOr<StoredArray> TensorProtoArray(const fs::path& path) {
  ASSIGN_OR_RETURN(const SharedBytes bytes, MapInput(path, kMaxOnnxFileBytes));
  ASSIGN_OR_RETURN(
      const std::string_view name,
      Within("not an ONNX tensor", FindField(bytes.view(), kTensorName)));
  return StoredArray{std::string(name), [bytes](File& spool) {
                       return CopyTensor(bytes.view(), spool);
                     }};
}

}  // namespace quantd
