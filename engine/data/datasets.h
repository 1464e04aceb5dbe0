#ifndef QUANTD_ENGINE_DATA_DATASETS_H_
#define QUANTD_ENGINE_DATA_DATASETS_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/data/sample_runner.h"
#include "engine/data/sample_set.h"
#include "engine/runtime/stock_model.h"
#include "quantd/v1/report.pb.h"
#include "quantd/v1/tasks.pb.h"

namespace quantd {

inline constexpr size_t kHeldOutOneIn = 8;

struct Datasets {
  SampleSet calibration;
  SampleSet evaluation;
  v1::EvaluationSource evaluation_source;
  std::vector<std::string> warnings;
  bool has_real_calibration = false;
};

using Batches = google::protobuf::RepeatedPtrField<v1::Batch>;

// Where a job's samples come from.
struct DataSources {
  const Batches& calibration;
  const Batches& evaluation;
  std::optional<uint32_t> random_batches;  // As in the options.
  bool needs_calibration;
  std::map<std::string, Bounds> random_ranges;  // As in Draw.
};

// The error for random_batches in a request that needs none.
absl::Status NeedlessRandomBatches();

// Warns if evaluation samples are calibration samples too, by their sorted
// hashes.
void WarnOfOverlap(std::span<const uint64_t> calibration,
                   std::span<const uint64_t> evaluation,
                   std::vector<std::string>& warnings);

// Refuses sources that lack the data that is needed, or have too much.
absl::Status CheckSources(const DataSources& sources,
                          std::span<const Port> inputs);

// Checks every batch, and cuts the batches into samples where the original
// model shows that their rows are independent. Without evaluation batches,
// holds out an eighth of the samples. Which those are, and the order of both
// sets, depend on the samples' content alone. What is neither given nor needed
// is random.
absl::StatusOr<Datasets> LoadDatasets(const DataSources& sources,
                                      const BlobOpener& open_blob,
                                      const Model& model,
                                      const StockModel& original,
                                      const SampleRunner& runner);

// Finds the task from a few samples in the original model.
absl::StatusOr<Criteria> FindCriteria(const Model& model,
                                      const StockModel& original,
                                      const Datasets& data,
                                      const v1::Options& options,
                                      const SampleRunner& runner);

}  // namespace quantd

#endif  // QUANTD_ENGINE_DATA_DATASETS_H_
