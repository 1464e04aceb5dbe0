#include "engine/evaluate/final_check.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "engine/runtime/difference.h"

namespace quantd {
namespace {

constexpr double kDefaultTolerance = 0.01;

absl::Status ReportOutput(const std::string& name, const OutputTally& tally,
                          v1::Report& report) {
  const Difference& difference = tally.difference;
  if (difference.undefined > 0 && difference.compared == 0) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the original model gives only NaN for output '", name,
        "' on the evaluation samples, so there is nothing to check against"));
  }
  v1::OutputReport& output = *report.add_outputs();
  output.set_name(name);
  output.set_sqnr_db(difference.SqnrDb());
  output.set_cosine(difference.Cosine());
  output.set_max_abs_error(difference.max_error);
  if (tally.hits.rows > 0) {
    output.set_top1_agreement(static_cast<double>(tally.hits.agreeing_rows) /
                              tally.hits.rows);
  }
  const auto warn_if = [&](bool happened, std::string_view what) {
    if (happened) {
      report.add_warnings(absl::StrCat("Output '", name, "' ", what));
    }
  };
  warn_if(difference.undefined > 0,
          "has NaN in the original model; those elements were left out.");
  warn_if(difference.broken > 0,
          "has NaN or infinities that the original model does not have.");
  warn_if(difference.mismatches > 0,
          absl::StrFormat(
              "holds classes or indices, of which %.1f%% changed. Its SQNR "
              "counts each as wholly wrong: 10 dB is one in ten.",
              100 * difference.noise / difference.signal));
  warn_if(difference.shape_mismatches > 0,
          "changed its shape on some samples, as after non-maximum "
          "suppression; elements were compared by position, which overstates "
          "the error.");
  warn_if(
      difference.signal == 0 && difference.noise == 0,
      "was empty or zero on every evaluation sample, so it is not checked.");
  return absl::OkStatus();
}

void ReportAccuracy(std::span<const Port> outputs,
                    std::span<const OutputTally> tallies, v1::Report& report) {
  const size_t best = LabelledOutput(tallies);
  const Hits& hits = tallies[best].hits;
  if (hits.labels == 0) {
    report.add_warnings(
        "The labels were not used: no output has one row of class scores for "
        "each.");
    return;
  }
  v1::AccuracyReport& accuracy = *report.mutable_accuracy();
  accuracy.set_output(outputs[best].name);
  accuracy.set_labelled_samples(hits.labels);
  accuracy.set_float_top1(static_cast<double>(hits.by_original) / hits.labels);
  accuracy.set_quantized_top1(static_cast<double>(hits.by_delivered) /
                              hits.labels);
  if (hits.out_of_range > 0) {
    report.add_warnings(
        absl::StrCat(hits.out_of_range, " labels are not classes of output '",
                     accuracy.output(), "'. Labels count from 0."));
  } else if (report.options().has_max_drop() && hits.IsChance()) {
    report.add_warnings(
        "On these labels the float model does no better than chance, so "
        "max_drop counts every answer that changed.");
  }
}

}  // namespace

absl::StatusOr<std::optional<Drop>> CheckOutputs(
    const StockModel& original, const StockModel& delivered,
    std::span<const Port> outputs, std::span<const ClassAxis> class_axes,
    const SampleSet& samples, const SampleRunner& runner, v1::Report& report) {
  struct Result {
    std::vector<OutputTally> tallies;
    uint64_t close = 0;  // Outputs within the tolerances.
    bool labelled = false;
  };
  const v1::Options& options = report.options();
  v1::ToleranceReport& tolerance = *report.mutable_tolerance();
  tolerance.set_atol(options.has_atol() ? options.atol() : kDefaultTolerance);
  tolerance.set_rtol(options.has_rtol() ? options.rtol() : kDefaultTolerance);
  tolerance.set_tensors(samples.size() * outputs.size());
  Result total{std::vector<OutputTally>(outputs.size())};
  RETURN_IF_ERROR(runner.MapReduce(
      samples,
      [&](const Sample& sample) -> absl::StatusOr<Result> {
        ASSIGN_OR_RETURN(const Outputs expected, original.Run(sample.inputs));
        ASSIGN_OR_RETURN(const Outputs actual, delivered.Run(sample.inputs));
        Result result{.labelled = !sample.labels.empty()};
        for (size_t i = 0; i < outputs.size(); ++i) {
          result.tallies.push_back(OutputTally::Of(
              expected[i], actual[i], sample.labels, class_axes[i]));
          result.close += AllClose(expected[i], actual[i], tolerance.atol(),
                                   tolerance.rtol())
                              ? 1
                              : 0;
        }
        return result;
      },
      [&](const Result& result) {
        for (size_t i = 0; i < outputs.size(); ++i) {
          total.tallies[i] += result.tallies[i];
        }
        total.close += result.close;
        total.labelled |= result.labelled;
      }));
  for (size_t i = 0; i < outputs.size(); ++i) {
    RETURN_IF_ERROR(ReportOutput(outputs[i].name, total.tallies[i], report));
  }
  tolerance.set_passed_tensors(total.close);
  if (total.labelled) ReportAccuracy(outputs, total.tallies, report);
  if (!options.has_max_drop()) return std::nullopt;
  return DropOf(total.tallies);
}

}  // namespace quantd
