#ifndef QUANTD_CLIENT_CLI_SAMPLES_H_
#define QUANTD_CLIENT_CLI_SAMPLES_H_

#include "absl/status/statusor.h"
#include "client/cli/flags.h"
#include "client/cli/progress.h"
#include "client/cpp/data/dataset.h"
#include "client/cpp/data/local_folder.h"
#include "client/cpp/data/onnx_reader.h"
#include "quantd/v1/options.pb.h"

namespace quantd {

// Either may have no batches.
struct Samples {
  Dataset calibration;
  Dataset evaluation;
};

// Reads the data that the flags name. For the word "random" it reads nothing,
// and has `options` ask the server to draw some.
absl::StatusOr<Samples> ReadSamples(const DataFlags& flags,
                                    const LocalModel& model,
                                    v1::Options& options,
                                    ProgressDisplay& progress);

// The same for a folder of models.
struct SamplesOfFolder {
  std::vector<FolderSamples> calibration;
  std::vector<FolderSamples> evaluation;
};
absl::StatusOr<SamplesOfFolder> ReadSamples(const DataFlags& flags,
                                            const LocalFolder& folder,
                                            v1::Options& options,
                                            ProgressDisplay& progress);

}  // namespace quantd

#endif  // QUANTD_CLIENT_CLI_SAMPLES_H_
