#ifndef QUANTD_CLIENT_CLI_OPTIONS_H_
#define QUANTD_CLIENT_CLI_OPTIONS_H_

#include "absl/status/statusor.h"
#include "client/cli/flags.h"
#include "quantd/v1/options.pb.h"

namespace quantd {

// The options of the config file, with those of the flags in their place. Only
// the syntax is checked: ranges and combinations are the server's to judge.
absl::StatusOr<v1::Options> ParseOptions(const OptionFlags& flags);

}  // namespace quantd

#endif  // QUANTD_CLIENT_CLI_OPTIONS_H_
