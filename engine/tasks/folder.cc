#include "engine/tasks/folder.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "engine/base/invalid.h"

namespace quantd {

absl::StatusOr<std::optional<Layout>> FindLayout(
    const v1::QuantizeModelRequest& request, const BlobOpener& open_blob) {
  if (request.has_model()) {
    return Invalid("the request has both a model and a folder");
  }
  if (request.dump_stages()) {
    return Invalid("dump_stages is for one model, not for a folder");
  }
  ASSIGN_OR_RETURN(std::vector<Part> parts,
                   LoadParts(request.folder(), open_blob));
  ASSIGN_OR_RETURN(Settings settings,
                   Settings::Read(request.folder(), open_blob));
  absl::StatusOr<Layout> layout =
      Layout::Of(std::move(parts), std::move(settings));
  if (layout.ok()) return *std::move(layout);
  const bool is_recorded = std::ranges::any_of(
      request.calibration(),
      [](const v1::Batch& batch) { return !batch.model().empty(); });
  if (absl::IsNotFound(layout.status()) || is_recorded || request.has_plan()) {
    return std::nullopt;
  }
  return Invalid(NameOf(request.folder()), ": ", layout.status().message(),
                 ". Record what each model is fed with quantd.record, and "
                 "calibrate on that");
}

void ReplaceModel(const FolderModel& model, const ModelFiles& files,
                  QuantizeResult& result) {
  auto& kept = *result.kept_files.mutable_files();
  for (const std::string& path : model.side_files) kept.erase(path);
  result.new_files[model.model.name()] = files.onnx;
  result.new_files.insert(files.external_data.begin(),
                          files.external_data.end());
  for (const auto& [path, bytes] : result.new_files) kept.erase(path);
}

}  // namespace quantd
