#ifndef QUANTD_ENGINE_DATA_DATASETS_H_
#define QUANTD_ENGINE_DATA_DATASETS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/data/sample_runner.h"
#include "engine/data/sample_set.h"
#include "engine/evaluate/stock_model.h"
#include "quantd/v1/report.pb.h"
#include "quantd/v1/tasks.pb.h"

namespace quantd {

struct Datasets {
  SampleSet calibration;
  SampleSet evaluation;
  v1::EvaluationSource evaluation_source;
  std::vector<std::string> warnings;
};

// Checks every batch of the request, and cuts the batches into samples where
// the original model shows that their rows are independent. Without evaluation
// batches, holds out an eighth of the samples. Which those are, and the order
// of both sets, depend on the samples' content alone.
absl::StatusOr<Datasets> LoadDatasets(const v1::QuantizeModelRequest& request,
                                      const BlobOpener& open_blob,
                                      const Model& model,
                                      const StockModel& original,
                                      const SampleRunner& runner);

}  // namespace quantd

#endif  // QUANTD_ENGINE_DATA_DATASETS_H_
