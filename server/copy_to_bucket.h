#ifndef QUANTD_SERVER_COPY_TO_BUCKET_H_
#define QUANTD_SERVER_COPY_TO_BUCKET_H_

#include <string>

#include "absl/status/statusor.h"
#include "server/options.h"

namespace quantd {

// Copies the jobs, blobs, uploads and cached results of a data folder that no
// server has open into the bucket `copy_to`. It leaves what is there already,
// so it can be run again. Gives a line that says what was copied.
absl::StatusOr<std::string> CopyToBucket(const ServerOptions& options);

}  // namespace quantd

#endif  // QUANTD_SERVER_COPY_TO_BUCKET_H_
