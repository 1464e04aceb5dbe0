#include "engine/onnx/source.h"

#include "absl/status/status_macros.h"
#include "engine/onnx/import.h"

namespace quantd {

absl::StatusOr<Source> LoadSource(const v1::Model& model,
                                  const BlobOpener& open_blob,
                                  int64_t min_opset) {
  const auto load = [&]() -> absl::StatusOr<Source> {
    Source source;
    ASSIGN_OR_RETURN(source.files.onnx, open_blob(model.onnx()));
    for (const auto& [location, blob] : model.external_data()) {
      ASSIGN_OR_RETURN(source.files.external_data[location], open_blob(blob));
    }
    ASSIGN_OR_RETURN(source.model,
                     ImportModel(source.files, min_opset, &source.detached));
    return source;
  };
  ASSIGN_OR_RETURN(Source source, load(),
                   _.SetPrepend() << NameOf(model) << ": ");
  return source;
}

std::string NameOf(const v1::Model& model) {
  return model.name().empty() ? "model" : model.name();
}

}  // namespace quantd
