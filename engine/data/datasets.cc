#include "engine/data/datasets.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/limits.h"
#include "common/sha256.h"
#include "engine/base/invalid.h"
#include "engine/data/batch_cutter.h"
#include "engine/data/value_checks.h"

namespace quantd {
namespace {

uint64_t ContentHash(const Sample& sample) {
  Sha256 hash;
  for (const Value& input : sample.inputs) {
    hash.Update(ShapeText(input.tensor.shape()));
    hash.Update(input.tensor.bytes());
  }
  return hash.FinishShort();
}

// Checked samples, in the order of their hashes.
struct Sorted {
  SampleSet samples;
  std::vector<uint64_t> hashes;
  std::vector<float> peaks;  // The largest magnitude, by input.
};

struct SampleFacts {
  uint64_t hash;
  bool is_all_zero;
  std::vector<float> peaks;
};

absl::StatusOr<Sorted> CheckAndSort(const SampleSet& samples,
                                    std::string_view purpose,
                                    const GraphIndex& index,
                                    const SampleRunner& runner) {
  const FiniteCheck check_finite(index);
  std::vector<uint64_t> hashes;
  std::vector<float> peaks(index.model().graph.inputs.size());
  bool all_zero = true;
  RETURN_IF_ERROR(runner.MapReduce(
      samples,
      [&](const Sample& sample) -> absl::StatusOr<SampleFacts> {
        RETURN_IF_ERROR(check_finite(sample));
        return SampleFacts{ContentHash(sample), IsAllZero(sample),
                           check_finite.Peaks(sample)};
      },
      [&](const SampleFacts& facts) {
        hashes.push_back(facts.hash);
        all_zero &= facts.is_all_zero;
        std::ranges::transform(peaks, facts.peaks, peaks.begin(),
                               std::ranges::max);
      }));
  if (all_zero) {
    return Invalid("every input of every ", purpose,
                   " sample is zero or empty; use real data");
  }
  std::vector<size_t> order(samples.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) { return hashes[i]; });
  std::ranges::sort(hashes);
  return Sorted{samples.Subset(order).Seeded(hashes), hashes, peaks};
}

// Copies of one sample never end up on both sides.
Datasets HoldOut(const Sorted& all) {
  size_t held = all.hashes.size() / kHeldOutOneIn;
  if (held > 0) {
    held = std::ranges::upper_bound(all.hashes, all.hashes[held - 1]) -
           all.hashes.begin();
  }
  if (held == 0 || held > all.hashes.size() / 2) {
    return {all.samples,
            all.samples,
            v1::EVALUATION_SOURCE_CALIBRATION,
            {"There are too few distinct samples to hold any out, so the "
             "figures come from the calibration samples and may be too good. "
             "Give 8 or more, as separate batches if the model cannot run "
             "their rows one by one."}};
  }
  std::vector<size_t> rest(all.hashes.size() - held);
  std::iota(rest.begin(), rest.end(), held);
  return {all.samples.Subset(rest), all.samples.First(held),
          v1::EVALUATION_SOURCE_HELD_OUT};
}

// Evaluates on as many again. A dynamic axis gets the size 1 if the model runs
// so, and else one that suits images.
absl::StatusOr<Datasets> DrawAtRandom(const DataSources& sources,
                                      std::span<const Port> inputs,
                                      const BlobOpener& open_blob,
                                      const StockModel& original) {
  const auto draw = std::make_shared<Draw>(1, sources.random_ranges);
  const int count =
      static_cast<int>(sources.random_batches.value_or(kRandomBatches));
  const auto samples_from = [&](int first) {
    std::vector<SampleLocation> locations(count, {.draw = draw});
    for (SampleLocation& location : locations) location.index = first++;
    return SampleSet(inputs, open_blob, std::move(locations));
  };
  Datasets datasets{samples_from(0), samples_from(count),
                    v1::EVALUATION_SOURCE_RANDOM};
  absl::Status failure;
  for (const int64_t size : {1, 32, 224, 256, 512}) {
    draw->open_size = size;
    ASSIGN_OR_RETURN(const Sample sample, datasets.calibration.Load(0));
    const absl::Status status = original.Run(sample.inputs).status();
    if (status.ok()) return datasets;
    failure.Update(status);
  }
  return Invalid("the model does not run on random inputs, so give real ones: ",
                 failure.message());
}

void WarnOfRandomData(const DataSources& sources, Datasets& datasets) {
  if (sources.needs_calibration && sources.calibration.empty()) {
    datasets.warnings.emplace_back(
        "The ranges come from random numbers, which are nothing like real "
        "inputs. The model serves to measure size and speed; calibrate on real "
        "data before you use its answers.");
  }
  if (datasets.evaluation_source == v1::EVALUATION_SOURCE_RANDOM) {
    datasets.warnings.emplace_back(
        "The figures come from random inputs. They show that the model runs, "
        "and little of its accuracy on real ones.");
  }
}

// Such as pixels up to 255 in one set, and up to 1 in the other.
void WarnOfUnlikeScales(const Sorted& calibration, const Sorted& evaluation,
                        std::span<const Port> inputs,
                        std::vector<std::string>& warnings) {
  constexpr float kSuspectRatio = 16;
  for (size_t i = 0; i < calibration.peaks.size(); ++i) {
    const auto [low, high] =
        std::minmax(calibration.peaks[i], evaluation.peaks[i]);
    if (low == 0 || high < kSuspectRatio * low) continue;
    warnings.push_back(absl::StrFormat(
        "Input '%s' reaches %.3g in the calibration samples, but %.3g in the "
        "evaluation samples. Check that both are preprocessed alike.",
        inputs[i].name, calibration.peaks[i], evaluation.peaks[i]));
    return;
  }
}

void WarnOfExtraTensors(const DataSources& sources,
                        std::span<const Port> inputs,
                        std::vector<std::string>& warnings) {
  std::set<std::string> extra;
  for (const Batches* batches : {&sources.calibration, &sources.evaluation}) {
    for (const v1::Batch& batch : *batches) {
      for (const auto& [name, tensor] : batch.inputs()) extra.insert(name);
    }
  }
  extra.erase("");
  for (const Port& input : inputs) extra.erase(input.name);
  if (extra.empty()) return;
  warnings.push_back(
      absl::StrCat("Ignored ", extra.size(),
                   " tensor name(s) that the model has no input for, such as '",
                   *extra.begin(), "'."));
}

}  // namespace

absl::Status NeedlessRandomBatches() {
  return Invalid(
      "option random_batches is set, but the request has all the data that "
      "it needs");
}

void WarnOfOverlap(std::span<const uint64_t> calibration,
                   std::span<const uint64_t> evaluation,
                   std::vector<std::string>& warnings) {
  const auto repeated = std::ranges::count_if(evaluation, [&](uint64_t hash) {
    return std::ranges::binary_search(calibration, hash);
  });
  if (repeated == 0) return;
  warnings.push_back(
      absl::StrCat(repeated,
                   " evaluation samples are calibration samples too, so the "
                   "figures may be too good."));
}

absl::Status CheckSources(const DataSources& sources,
                          std::span<const Port> inputs) {
  if (sources.calibration.empty() && sources.needs_calibration &&
      !sources.random_batches) {
    return Invalid(
        "there is no calibration data; give about a hundred typical inputs "
        "(--calib FILE), or a plan. To measure only size and speed, "
        "random_batches (--calib random) will do");
  }
  if (sources.random_batches &&
      (!sources.calibration.empty() ||
       (!sources.needs_calibration && !sources.evaluation.empty()))) {
    return NeedlessRandomBatches();
  }
  for (const Port& input : inputs) {
    if (input.type.element != DType::kUnknown) continue;
    return Invalid(
        "input '", input.name,
        "' is a sequence, map or optional; only tensors can be sent");
  }
  return absl::OkStatus();
}

absl::StatusOr<Datasets> LoadDatasets(const DataSources& sources,
                                      const BlobOpener& open_blob,
                                      const Model& model,
                                      const StockModel& original,
                                      const SampleRunner& runner) {
  const std::vector<Port>& inputs = model.graph.inputs;
  RETURN_IF_ERROR(CheckSources(sources, inputs));
  const GraphIndex index(model);
  BatchCutter cutter(inputs, open_blob, original);
  Sorted calibration{SampleSet(inputs, open_blob, {})};
  Datasets datasets{calibration.samples, calibration.samples};
  if (!sources.calibration.empty()) {
    ASSIGN_OR_RETURN(calibration, CheckAndSort(cutter.Cut(sources.calibration),
                                               "calibration", index, runner));
    datasets = HoldOut(calibration);
  } else if (sources.needs_calibration || sources.evaluation.empty()) {
    ASSIGN_OR_RETURN(datasets,
                     DrawAtRandom(sources, inputs, open_blob, original));
    calibration.samples = datasets.calibration;
  }
  if (!sources.evaluation.empty()) {
    ASSIGN_OR_RETURN(const Sorted evaluation,
                     CheckAndSort(cutter.Cut(sources.evaluation), "evaluation",
                                  index, runner));
    datasets = {calibration.samples, evaluation.samples,
                v1::EVALUATION_SOURCE_PROVIDED};
    WarnOfOverlap(calibration.hashes, evaluation.hashes, datasets.warnings);
    WarnOfUnlikeScales(calibration, evaluation, inputs, datasets.warnings);
  }
  if (cutter.takes_one_row()) {
    datasets.warnings.emplace_back(
        "The model declares a dynamic first axis but runs only on one row at a "
        "time, so the batches were cut into rows. The result has the same "
        "limit.");
  }
  datasets.has_real_calibration = !sources.calibration.empty();
  WarnOfRandomData(sources, datasets);
  WarnOfExtraTensors(sources, inputs, datasets.warnings);
  return datasets;
}

absl::StatusOr<Criteria> FindCriteria(const Model& model,
                                      const StockModel& original,
                                      const Datasets& data,
                                      const v1::Options& options,
                                      const SampleRunner& runner) {
  constexpr size_t kExamples = 8;
  constexpr size_t kMostBytes = 32 << 20;
  std::vector<Example> examples;
  size_t bytes = 1;
  const auto run = [&](const SampleSet& samples) {
    return runner.MapReduce(
        samples,
        [&](const Sample& sample) -> absl::StatusOr<Example> {
          ASSIGN_OR_RETURN(Outputs outputs, original.Run(sample.inputs));
          return Example{sample.inputs, std::move(outputs), sample.labels};
        },
        [&](const Example& example) {
          bytes += BytesIn(examples.emplace_back(example).outputs);
        });
  };
  RETURN_IF_ERROR(run(data.evaluation.First(2)));
  RETURN_IF_ERROR(
      run(data.evaluation.First(std::min(kExamples, 2 * kMostBytes / bytes))
              .After(2)));
  if (data.has_real_calibration && examples.size() < kExamples &&
      bytes < kMostBytes / 2) {
    RETURN_IF_ERROR(run(data.calibration.First(kExamples - examples.size())));
  }
  return Criteria::Of(model, examples,
                      data.evaluation_source == v1::EVALUATION_SOURCE_RANDOM,
                      options);
}

}  // namespace quantd
