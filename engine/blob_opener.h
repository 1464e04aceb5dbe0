#ifndef QUANTD_ENGINE_BLOB_OPENER_H_
#define QUANTD_ENGINE_BLOB_OPENER_H_

#include <functional>

#include "absl/status/statusor.h"
#include "common/shared_bytes.h"

namespace quantd {
namespace v1 {
class Blob;
}  // namespace v1

// Gives the engine the bytes of a blob in the request. It is called from
// several threads, and again for every use of a sample. The engine drops the
// bytes after each use, so an opener that maps files keeps memory flat.
using BlobOpener = std::function<absl::StatusOr<SharedBytes>(const v1::Blob&)>;

}  // namespace quantd

#endif  // QUANTD_ENGINE_BLOB_OPENER_H_
