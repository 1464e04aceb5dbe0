// The engine's entry point: a model and batches in, a model and a report out.
#ifndef QUANTD_ENGINE_PIPELINE_H_
#define QUANTD_ENGINE_PIPELINE_H_

#include <functional>
#include <optional>

#include "absl/status/statusor.h"
#include "engine/blob_opener.h"
#include "engine/model_files.h"
#include "quantd/v1/report.pb.h"
#include "quantd/v1/service.pb.h"

namespace quantd {

// What the engine needs from the process that runs it.
struct Host {
  BlobOpener open_blob;
  // Optional. Called at each stage and after each sample, one call at a time.
  std::function<void(const v1::Progress&)> on_progress;
  // How many samples run side by side. The result does not depend on it.
  int threads = 1;
};

struct QuantizeResult {
  v1::Report report;
  std::optional<ModelFiles> model;  // Absent if the verdict did not pass.
};

// Runs the whole pipeline. A fault in the request is InvalidArgument. There is
// no way to interrupt it: to cancel, end the process.
absl::StatusOr<QuantizeResult> Quantize(const v1::QuantizeModelRequest& request,
                                        const Host& host);

}  // namespace quantd

#endif  // QUANTD_ENGINE_PIPELINE_H_
