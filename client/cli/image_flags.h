#ifndef QUANTD_CLIENT_CLI_IMAGE_FLAGS_H_
#define QUANTD_CLIENT_CLI_IMAGE_FLAGS_H_

#include "absl/status/statusor.h"
#include "client/cli/flags.h"
#include "client/cpp/data/preprocess.h"

namespace quantd {

absl::StatusOr<ImageOptions> ParseImageOptions(const ImageFlags& flags);

}  // namespace quantd

#endif  // QUANTD_CLIENT_CLI_IMAGE_FLAGS_H_
