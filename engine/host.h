#ifndef QUANTD_ENGINE_HOST_H_
#define QUANTD_ENGINE_HOST_H_

#include <functional>

#include "engine/blob_opener.h"
#include "quantd/v1/report.pb.h"

namespace quantd {

// What the engine needs from the process that runs it. No entry point of the
// engine can be interrupted: to cancel, end the process. For all of them, a
// fault in the request is InvalidArgument.
struct Host {
  BlobOpener open_blob;
  // Optional. Called at each stage and after each sample, one call at a time.
  std::function<void(const v1::Progress&)> on_progress;
  // How many samples run side by side. The result does not depend on it.
  int threads = 1;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_HOST_H_
