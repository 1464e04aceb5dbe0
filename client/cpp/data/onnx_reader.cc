#include "client/cpp/data/onnx_reader.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"
#include "client/cpp/data/errors.h"
#include "client/cpp/data/onnx_fields.h"
#include "client/cpp/data/side_file.h"
#include "client/cpp/data/text.h"
#include "client/cpp/data/wire.h"
#include "common/limits.h"

namespace quantd {
namespace {

namespace fs = std::filesystem;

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

absl::StatusOr<LocalModel> ReadModel(const fs::path& path) {
  ASSIGN_OR_RETURN(const SharedBytes bytes, MapInput(path, kMaxOnnxFileBytes));
  if (bytes.view().starts_with("version https://git-lfs")) {
    return BadInput("this is a Git LFS pointer, not an ONNX model; fetch the ",
                    "model with `git lfs pull`");
  }
  if (bytes.view().starts_with("PK\3\4")) {
    return BadInput(
        "this is a zip file, as PyTorch and Keras save, and not an ONNX "
        "model; ",
        "export the model first, as quantd.export does in Python");
  }
  ASSIGN_OR_RETURN(
      ModelOutline outline,
      Within("not a valid ONNX model", ParseModelOutline(bytes.view())));
  LocalModel model{.path = path,
                   .inputs = std::move(outline.inputs),
                   .outputs = std::move(outline.outputs)};
  uint64_t total = bytes.size();
  for (const std::string& location : outline.external_locations) {
    const std::string place = "external data " + Quoted(location);
    ASSIGN_OR_RETURN(const fs::path real,
                     Within(place, FindSideFile(path, location)));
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

}  // namespace quantd
