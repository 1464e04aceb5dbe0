#ifndef QUANTD_CLIENT_CLI_QUANTIZE_H_
#define QUANTD_CLIENT_CLI_QUANTIZE_H_

#include <string>

#include "absl/status/statusor.h"
#include "client/cli/exit_code.h"
#include "client/cli/flags.h"

namespace quantd {

struct QuantizeFlags {
  std::string model;
  std::string calibration;
  std::string evaluation;
  std::string labels;
  std::string output;
  std::string report;
  std::string server;
  OptionFlags options;
  ImageFlags images;
};

// `quantctl quantize`.
absl::StatusOr<ExitCode> RunQuantize(const QuantizeFlags& flags);

}  // namespace quantd

#endif  // QUANTD_CLIENT_CLI_QUANTIZE_H_
