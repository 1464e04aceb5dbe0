#include "client/cli/samples.h"

#include <algorithm>
#include <functional>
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

std::string_view HintFor(const LocalModel& model) {
  const bool is_decoder =
      std::ranges::count(model.inputs, "input_ids", &ModelInput::name) > 0 &&
      std::ranges::any_of(model.inputs, [](const ModelInput& input) {
        return input.name.starts_with("past");
      });
  return is_decoder ? ". For a decoder, quantize the folder that it is in: "
                      "that needs only token ids"
                    : "";
}

// Takes a path, how to read it, and whether it is to calibrate on.
using Reader = std::function<absl::StatusOr<std::vector<const Dataset*>>(
    const std::string&, const DatasetOptions&, bool)>;

absl::Status ReadAll(const DataFlags& flags, const Reader& reader,
                     v1::Options& options, ProgressDisplay& progress) {
  ASSIGN_OR_RETURN(const ImageOptions images, ParseImageOptions(flags.images));
  const bool calibrates = NamesData(flags.calibration);
  const bool evaluates = NamesData(flags.evaluation);
  if ((flags.calibration == kRandom || flags.evaluation == kRandom) &&
      !options.has_random_batches()) {
    options.set_random_batches(kRandomBatches);
  }
  if (!calibrates && !evaluates) {
    if (!flags.labels.empty()) {
      return BadInput("--labels needs the samples that they belong to");
    }
    if (images != ImageOptions()) {
      return BadInput("the image flags need JPEG or PNG files to apply to");
    }
    return absl::OkStatus();
  }

  progress.Show("read data");
  bool has_images = false;
  const auto read = [&](const std::string& path, bool labelled,
                        bool to_calibrate) -> absl::Status {
    DatasetOptions how{.images = images, .label_by_subfolder = labelled};
    if (labelled && !flags.labels.empty()) how.labels = flags.labels;
    ASSIGN_OR_RETURN(const auto datasets, reader(path, how, to_calibrate));
    for (const Dataset* dataset : datasets) {
      for (const std::string& note : dataset->notes) progress.Note(note);
      has_images |= dataset->from_images;
    }
    return absl::OkStatus();
  };
  if (calibrates) {
    RETURN_IF_ERROR(read(flags.calibration, !evaluates, true));
  }
  if (evaluates) {
    RETURN_IF_ERROR(read(flags.evaluation, true, false));
  }
  if (images != ImageOptions() && !has_images) {
    return BadInput("the image flags apply to JPEG and PNG files, but ",
                    calibrates ? flags.calibration : flags.evaluation,
                    " holds arrays, which are used as they are");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Samples> ReadSamples(const DataFlags& flags,
                                    const LocalModel& model,
                                    v1::Options& options,
                                    ProgressDisplay& progress) {
  Samples samples;
  const Reader read = [&](const std::string& path, const DatasetOptions& how,
                          bool to_calibrate) -> Reader::result_type {
    Dataset& dataset = to_calibrate ? samples.calibration : samples.evaluation;
    ASSIGN_OR_RETURN(dataset, ReadDataset(path, model.inputs, how),
                     _.SetAppend() << HintFor(model));
    return std::vector<const Dataset*>{&dataset};
  };
  RETURN_IF_ERROR(ReadAll(flags, read, options, progress));
  return samples;
}

absl::StatusOr<SamplesOfFolder> ReadSamples(const DataFlags& flags,
                                            const LocalFolder& folder,
                                            v1::Options& options,
                                            ProgressDisplay& progress) {
  SamplesOfFolder samples;
  const Reader read = [&](const std::string& path, const DatasetOptions& how,
                          bool to_calibrate) -> Reader::result_type {
    std::vector<FolderSamples>& all =
        to_calibrate ? samples.calibration : samples.evaluation;
    ASSIGN_OR_RETURN(all, ReadFolderSamples(path, folder, how));
    std::vector<const Dataset*> datasets;
    datasets.reserve(all.size());
    for (const FolderSamples& one : all) datasets.push_back(&one.dataset);
    return datasets;
  };
  RETURN_IF_ERROR(ReadAll(flags, read, options, progress));
  return samples;
}

}  // namespace quantd
