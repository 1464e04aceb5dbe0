#ifndef QUANTD_CLIENT_CLI_CONFIG_FILE_H_
#define QUANTD_CLIENT_CLI_CONFIG_FILE_H_

#include <string>

#include "absl/status/status.h"
#include "quantd/v1/options.pb.h"

namespace quantd {

// Reads the JSON of --config, as docs/reference/quantctl.md describes it.
absl::Status SetFromConfig(const std::string& path, v1::Options& options);

}  // namespace quantd

#endif  // QUANTD_CLIENT_CLI_CONFIG_FILE_H_
