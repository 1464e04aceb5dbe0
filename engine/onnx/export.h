#ifndef QUANTD_ENGINE_ONNX_EXPORT_H_
#define QUANTD_ENGINE_ONNX_EXPORT_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/limits.h"
#include "engine/base/model_files.h"
#include "engine/graph/model.h"

namespace quantd {

// Leaves room under protobuf's 2 GiB for everything that is not a weight.
inline constexpr uint64_t kMaxInlineWeightBytes = 2 * kGiB - (kGiB / 8);

// Writes a model as ONNX; the same model always gives the same bytes. Unused
// constants are left out. Past `max_inline_bytes` the weights go to a side file
// named after its content, so that it can never be paired with the wrong model.
absl::StatusOr<ModelFiles> ExportModel(
    const Model& model, uint64_t max_inline_bytes = kMaxInlineWeightBytes);

// The same with the weights in a side file of the given name. That comes in
// pieces, so that the caller can store it without another copy.
struct ExportedApart {
  SharedBytes onnx;
  std::vector<SharedBytes> side_file;
};
absl::StatusOr<ExportedApart> ExportApart(const Model& model,
                                          const std::string& location);

// The same with each weight as a side file of its own, and so without a copy.
absl::StatusOr<ModelFiles> ExportInPlace(const Model& model);

// An ONNX model that runs one node of `model`. Its inputs are `inputs`, which
// name the node's inputs and captures. Its outputs are the node's, untyped.
std::string ExportNode(const Model& model, const Node& node,
                       std::span<const Port> inputs);

}  // namespace quantd

#endif  // QUANTD_ENGINE_ONNX_EXPORT_H_
