// Quantize and AdmitQuantize, for a request that has a folder.
#ifndef QUANTD_ENGINE_TASKS_FOLDER_H_
#define QUANTD_ENGINE_TASKS_FOLDER_H_

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "engine/language/layout.h"
#include "engine/tasks/quantize.h"

namespace quantd {

// Nothing if the folder's models are to be quantized one by one.
absl::StatusOr<std::optional<Layout>> FindLayout(
    const v1::QuantizeModelRequest& request, const BlobOpener& open_blob);

// A decoder, or an encoder with its decoder, as one model.
absl::StatusOr<QuantizeResult> QuantizeLayout(
    const v1::QuantizeModelRequest& request, const Layout& layout,
    absl::Time begun, const Host& host);
absl::StatusOr<uint64_t> AdmitLayout(const v1::QuantizeModelRequest& request,
                                     const Layout& layout, const Host& host);

// Each model that has samples, on its own. The others are carried over.
absl::StatusOr<QuantizeResult> QuantizeEach(
    const v1::QuantizeModelRequest& request, const Host& host);
absl::StatusOr<uint64_t> AdmitEach(const v1::QuantizeModelRequest& request,
                                   const Host& host);

// Puts new files in the place of a model's own, in a result whose kept_files
// began as the request's folder.
void ReplaceModel(const FolderModel& model, const ModelFiles& files,
                  QuantizeResult& result);

}  // namespace quantd

#endif  // QUANTD_ENGINE_TASKS_FOLDER_H_
