#ifndef QUANTD_ENGINE_DATA_BATCH_CUTTER_H_
#define QUANTD_ENGINE_DATA_BATCH_CUTTER_H_

#include <cstdint>
#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "engine/base/host.h"
#include "engine/data/sample_set.h"
#include "engine/runtime/stock_model.h"

namespace quantd {

// Finds the samples in batches: each row, if the original model shows that rows
// are independent, and else each whole batch. The arguments must outlive it.
class BatchCutter {
 public:
  BatchCutter(std::span<const Port> inputs, const BlobOpener& open_blob,
              const StockModel& original)
      : inputs_(inputs), open_blob_(open_blob), original_(original) {}

  SampleSet Cut(const google::protobuf::RepeatedPtrField<v1::Batch>& batches);

  // Whether the model's first axis is dynamic in name only, so that batches
  // were cut for that reason.
  bool takes_one_row() const { return takes_one_row_; }

 private:
  absl::StatusOr<Sample> Load(SampleLocation location, int64_t first,
                              int64_t rows) const;
  bool Loads(const SampleLocation& location) const;
  absl::StatusOr<double> Variety(const SampleLocation& rows) const;
  std::optional<SampleLocation> MostVariedRows(
      std::span<const SampleLocation> batches) const;
  bool RunsOnlyAlone(const SampleLocation& batch) const;
  bool Probe(const SampleLocation& location) const;

  std::span<const Port> inputs_;
  const BlobOpener& open_blob_;
  const StockModel& original_;
  std::optional<bool> independent_;  // Unset until some rows differ.
  bool takes_one_row_ = false;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_DATA_BATCH_CUTTER_H_
