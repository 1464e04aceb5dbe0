#include "engine/data/batch_cutter.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "engine/evaluate/difference.h"
#include "engine/runtime/slices.h"

namespace quantd {
namespace {

constexpr int64_t kProbeRows = 3;
// Rows that are independent differ only by the order of float sums.
constexpr double kIndependentSqnrDb = 50;

std::vector<Tensor> RowsOf(const std::vector<Tensor>& tensors) {
  std::vector<Tensor> rows;
  for (const Tensor& tensor : tensors) {
    const std::vector<Tensor> cut =
        Unstack(tensor, 0).value_or(std::vector{tensor});
    rows.insert(rows.end(), cut.begin(), cut.end());
  }
  return rows;
}

}  // namespace

SampleSet BatchCutter::Cut(
    const google::protobuf::RepeatedPtrField<v1::Batch>& batches) {
  std::vector<SampleLocation> locations;
  for (int index = 0; index < batches.size(); ++index) {
    SampleLocation location{&batches[index], index};
    location.batch_rows = RowsIn(batches[index], inputs_);
    if (location.batch_rows > 1 && !independent_) {
      independent_ = Probe(location);
    }
    if (location.batch_rows <= 1 || !*independent_ || !Loads(location)) {
      locations.push_back(location);
      continue;
    }
    for (int64_t row = 0; row < location.batch_rows; ++row) {
      locations.emplace_back(location).first_row = row;
    }
  }
  return {inputs_, open_blob_, std::move(locations)};
}

absl::StatusOr<Sample> BatchCutter::Load(SampleLocation location, int64_t first,
                                         int64_t rows) const {
  location.first_row = first;
  location.rows = rows;
  return SampleSet(inputs_, open_blob_, {location}).Load(0);
}

// Until a row has loaded, the count of rows is only a claim.
bool BatchCutter::Loads(const SampleLocation& location) const {
  return Load(location, 0, 1).ok();
}

// Whether rows give the same outputs alone as together. They do not where the
// first axis is time, or the points of one cloud.
bool BatchCutter::Probe(const SampleLocation& location) const {
  const auto run = [&](int64_t first, int64_t rows) -> absl::StatusOr<Outputs> {
    ASSIGN_OR_RETURN(const Sample sample, Load(location, first, rows));
    return original_.Run(sample.inputs);
  };
  const int64_t rows = std::min(location.batch_rows, kProbeRows);
  const absl::StatusOr<Outputs> together = run(0, rows);
  if (!together.ok()) return false;
  Outputs alone(together->size());
  for (int64_t row = 0; row < rows; ++row) {
    const absl::StatusOr<Outputs> outputs = run(row, 1);
    if (!outputs.ok()) return false;
    for (size_t i = 0; i < alone.size(); ++i) {
      alone[i].insert(alone[i].end(), (*outputs)[i].begin(),
                      (*outputs)[i].end());
    }
  }
  return std::ranges::equal(
      *together, alone, [](const auto& whole, const auto& parts) {
        const Difference difference = Compare(RowsOf(whole), RowsOf(parts));
        return difference.shape_mismatches == 0 &&
               difference.SqnrDb() >= kIndependentSqnrDb;
      });
}

}  // namespace quantd
