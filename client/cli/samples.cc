#include "client/cli/samples.h"

#include <string>
#include <string_view>

#include "absl/status/status_macros.h"
#include "client/cli/image_flags.h"
#include "client/cpp/data/errors.h"
#include "common/limits.h"

namespace quantd {
namespace {

constexpr std::string_view kRandom = "random";

bool NamesData(const std::string& flag) {
  return !flag.empty() && flag != kRandom;
}

}  // namespace

absl::StatusOr<Samples> ReadSamples(const DataFlags& flags,
                                    const LocalModel& model,
                                    v1::Options& options,
                                    ProgressDisplay& progress) {
  ASSIGN_OR_RETURN(const ImageOptions images, ParseImageOptions(flags.images));
  const bool calibrates = NamesData(flags.calibration);
  const bool evaluates = NamesData(flags.evaluation);
  if ((flags.calibration == kRandom || flags.evaluation == kRandom) &&
      !options.has_random_batches()) {
    options.set_random_batches(kRandomBatches);
  }
  Samples samples;
  if (!calibrates && !evaluates) {
    if (!flags.labels.empty()) {
      return BadInput("--labels needs the samples that they belong to");
    }
    if (images != ImageOptions()) {
      return BadInput("the image flags need JPEG or PNG files to apply to");
    }
    return samples;
  }

  progress.Show("read data");
  const auto read = [&](const std::string& path, bool labelled) {
    DatasetOptions how{.images = images, .label_by_subfolder = labelled};
    if (labelled && !flags.labels.empty()) how.labels = flags.labels;
    absl::StatusOr<Dataset> dataset = ReadDataset(path, model.inputs, how);
    if (dataset.ok()) {
      for (const std::string& note : dataset->notes) progress.Note(note);
    }
    return dataset;
  };
  if (calibrates) {
    ASSIGN_OR_RETURN(samples.calibration, read(flags.calibration, !evaluates));
  }
  if (evaluates) {
    ASSIGN_OR_RETURN(samples.evaluation, read(flags.evaluation, true));
  }
  if (images != ImageOptions() && !samples.calibration.from_images &&
      !samples.evaluation.from_images) {
    return BadInput("the image flags apply to JPEG and PNG files, but ",
                    calibrates ? flags.calibration : flags.evaluation,
                    " holds arrays, which are used as they are");
  }
  return samples;
}

}  // namespace quantd
