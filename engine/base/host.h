#ifndef QUANTD_ENGINE_BASE_HOST_H_
#define QUANTD_ENGINE_BASE_HOST_H_

#include <filesystem>
#include <functional>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/shared_bytes.h"
#include "quantd/v1/report.pb.h"

namespace quantd {

// Gives the engine the bytes of a blob in the request. It is called from
// several threads, and again for every use of a sample. The engine drops the
// bytes after each use, so an opener that maps files keeps memory flat.
using BlobOpener = std::function<absl::StatusOr<SharedBytes>(const v1::Blob&)>;

// What the engine needs from the process that runs it. No entry point of the
// engine can be interrupted: to cancel, end the process. For all of them, a
// fault in the request is InvalidArgument.
struct Host {
  BlobOpener open_blob;
  // Optional. Called at each stage and after each sample, one call at a time.
  std::function<void(const v1::Progress&)> on_progress;
  // How many samples run side by side. The result does not depend on it.
  int threads = 1;
  // When the process would be ended. Optional work stays clear of it.
  absl::Time deadline = absl::InfiniteFuture();
  // Optional. For what need not stay in memory, and what a later attempt at the
  // same request can go on from. The engine makes it, and the host removes it.
  std::filesystem::path scratch_folder;
  // Optional. Is told of each file there that is worth taking to another
  // machine.
  std::function<void(std::string_view)> on_checkpoint;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_BASE_HOST_H_
