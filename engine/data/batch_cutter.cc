#include "engine/data/batch_cutter.h"

#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "engine/metrics/difference.h"
#include "engine/runtime/slices.h"

namespace quantd {
namespace {

constexpr int64_t kProbeRows = 3;
constexpr int64_t kPlacesInBatch = 8;  // About so many are looked at.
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
  std::vector<SampleLocation> whole;
  whole.reserve(batches.size());
  for (int index = 0; index < batches.size(); ++index) {
    whole.push_back({.batch = &batches[index],
                     .index = index,
                     .batch_rows = RowsIn(batches[index], inputs_)});
  }
  if (!independent_) {
    if (const auto rows = MostVariedRows(whole)) independent_ = Probe(*rows);
  }
  if (!independent_.value_or(false) && !takes_one_row_) {
    const auto batch = std::ranges::find_if(
        whole,
        [](const SampleLocation& location) { return location.batch_rows > 1; });
    takes_one_row_ = batch != whole.end() && RunsOnlyAlone(*batch);
  }
  std::vector<SampleLocation> locations;
  for (SampleLocation& location : whole) {
    location.runs_alone_only = takes_one_row_;
    if (location.batch_rows <= 1 ||
        !(independent_.value_or(false) || takes_one_row_) || !Loads(location)) {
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

// As when a model was traced on one sample, and a Reshape inside kept that
// size.
bool BatchCutter::RunsOnlyAlone(const SampleLocation& batch) const {
  const auto runs = [&](int64_t rows) {
    const absl::StatusOr<Sample> sample = Load(batch, 0, rows);
    return sample.ok() && original_.Run(sample->inputs).ok();
  };
  return !runs(2) && runs(1) && Load(batch, 0, batch.batch_rows).ok() &&
         !runs(batch.batch_rows);
}

// The least squared distance between neighbours among the rows.
absl::StatusOr<double> BatchCutter::Variety(const SampleLocation& rows) const {
  double least = std::numeric_limits<double>::infinity();
  ASSIGN_OR_RETURN(Sample previous, Load(rows, *rows.first_row, 1));
  for (int64_t row = 1; row < rows.rows; ++row) {
    ASSIGN_OR_RETURN(Sample next, Load(rows, *rows.first_row + row, 1));
    double distance = 0;
    for (size_t i = 0; i < next.inputs.size(); ++i) {
      distance += Compare(previous.inputs[i], next.inputs[i]).noise;
    }
    least = std::min(least, distance);
    previous = std::move(next);
  }
  return least;
}

// Silence and padding look independent under any model, so they are no test.
std::optional<SampleLocation> BatchCutter::MostVariedRows(
    std::span<const SampleLocation> batches) const {
  std::optional<SampleLocation> best;
  std::pair<int64_t, double> most = {0, 0};
  for (SampleLocation rows : batches) {
    if (rows.batch_rows <= 1) continue;
    rows.rows = std::min(rows.batch_rows, kProbeRows);
    const int64_t step = std::max(rows.rows, rows.batch_rows / kPlacesInBatch);
    for (int64_t place = 0; place <= (rows.batch_rows - rows.rows) / step;
         ++place) {
      rows.first_row = place * step;
      const std::pair merit(rows.rows, Variety(rows).value_or(0));
      if (merit.second > 0 && merit > most) {
        most = merit;
        best = rows;
      }
    }
  }
  return best;
}

// Whether rows give the same outputs alone as together. They do not where the
// first axis is time, or the points of one cloud.
bool BatchCutter::Probe(const SampleLocation& location) const {
  const auto run = [&](int64_t first, int64_t rows) -> absl::StatusOr<Outputs> {
    ASSIGN_OR_RETURN(const Sample sample,
                     Load(location, *location.first_row + first, rows));
    return original_.Run(sample.inputs);
  };
  const absl::StatusOr<Outputs> together = run(0, location.rows);
  if (!together.ok()) return false;
  Outputs alone(together->size());
  for (int64_t row = 0; row < location.rows; ++row) {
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
