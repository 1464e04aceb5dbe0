// Flags as typed, and what they mean. An empty string is a flag not given.
#ifndef QUANTD_CLIENT_CLI_FLAGS_H_
#define QUANTD_CLIENT_CLI_FLAGS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/data/preprocess.h"
#include "quantd/v1/options.pb.h"

namespace quantd {

struct OptionFlags {
  std::string config;
  std::string target;
  std::string calibrate_mode;
  std::string min_sqnr;
  std::vector<std::string> exclude;
};

// The options of the config file, with those of the flags in their place.
absl::StatusOr<v1::Options> ParseOptions(const OptionFlags& flags);

struct ImageFlags {
  std::string resize;
  std::string crop;
  std::string mean;
  std::string deviation;
  std::string pixel_max;
  bool bgr = false;
};

absl::StatusOr<ImageOptions> ParseImageOptions(const ImageFlags& flags);

}  // namespace quantd

#endif  // QUANTD_CLIENT_CLI_FLAGS_H_
