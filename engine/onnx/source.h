#ifndef QUANTD_ENGINE_ONNX_SOURCE_H_
#define QUANTD_ENGINE_ONNX_SOURCE_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "engine/base/host.h"
#include "engine/base/model_files.h"
#include "engine/graph/model.h"
#include "quantd/v1/data.pb.h"

namespace quantd {

// A model of a request, as it came and as the engine reads it.
struct Source {
  ModelFiles files;
  Model model;
  ModelFiles detached;  // See ImportModel.
};

// Imports at `min_opset` or later. Errors start with the model's name.
absl::StatusOr<Source> LoadSource(const v1::Model& model,
                                  const BlobOpener& open_blob,
                                  int64_t min_opset = kMinOpset);

// What messages call the model.
std::string NameOf(const v1::Model& model);

}  // namespace quantd

#endif  // QUANTD_ENGINE_ONNX_SOURCE_H_
