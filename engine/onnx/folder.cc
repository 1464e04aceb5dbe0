#include "engine/onnx/folder.h"

#include <algorithm>
#include <filesystem>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/limits.h"
#include "engine/base/invalid.h"
#include "engine/onnx/tensor_proto.h"
#include "engine/onnx/walk.h"

namespace quantd {
namespace {

constexpr std::string_view kExtension = ".onnx";

bool StaysInside(std::string_view path) {
  const std::vector<std::string_view> parts = absl::StrSplit(path, '/');
  return std::ranges::none_of(parts, [](std::string_view part) {
    return part.empty() || part == "." || part == ".." ||
           part.find('\0') != std::string_view::npos;
  });
}

// Importing the model tells what is wrong with a file that does not parse.
std::set<std::string> LocationsIn(std::string_view onnx) {
  std::set<std::string> locations;
  onnx::ModelProto model;
  if (onnx.size() > kMaxOnnxFileBytes || !model.ParseFromString(onnx)) {
    return {};
  }
  ForEachTensor(model, [&](const onnx::TensorProto& tensor) {
    for (const auto& entry : tensor.external_data()) {
      if (IsExternal(tensor) && entry.key() == "location") {
        locations.insert(entry.value());
      }
    }
    return absl::OkStatus();
  }).IgnoreError();
  return locations;
}

}  // namespace

std::string FolderModel::stem() const {
  return std::string(absl::StripSuffix(model.name(), kExtension));
}

absl::StatusOr<std::vector<FolderModel>> ListModels(
    const v1::Folder& folder, const BlobOpener& open_blob) {
  if (folder.files_size() > kMaxFolderFiles) {
    return Invalid(NameOf(folder), " has ", folder.files_size(),
                   " files; the limit is ", kMaxFolderFiles);
  }
  std::set<std::string> paths;
  for (const auto& [path, blob] : folder.files()) paths.insert(path);
  std::vector<FolderModel> models;
  for (const std::string& path : paths) {
    if (!StaysInside(path)) {
      return Invalid(NameOf(folder), ": '", path,
                     "' is not a path within the folder");
    }
    if (!path.ends_with(kExtension) || path.find('/') != std::string::npos) {
      continue;
    }
    FolderModel& found = models.emplace_back();
    found.model.set_name(path);
    *found.model.mutable_onnx() = folder.files().at(path);
    ASSIGN_OR_RETURN(const SharedBytes onnx, open_blob(found.model.onnx()));
    for (const std::string& location : LocationsIn(onnx.view())) {
      const auto file = folder.files().find(
          std::filesystem::path(location).lexically_normal().string());
      if (file == folder.files().end()) continue;
      (*found.model.mutable_external_data())[location] = file->second;
      found.side_files.push_back(file->first);
    }
  }
  if (models.empty()) return Invalid(NameOf(folder), " has no .onnx file");
  return models;
}

std::string NameOf(const v1::Folder& folder) {
  return folder.name().empty() ? "the folder" : folder.name();
}

}  // namespace quantd
