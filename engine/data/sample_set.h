#ifndef QUANTD_ENGINE_DATA_SAMPLE_SET_H_
#define QUANTD_ENGINE_DATA_SAMPLE_SET_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/graph/match.h"
#include "engine/graph/model.h"
#include "engine/onnx/source.h"
#include "engine/runtime/value.h"
#include "quantd/v1/data.pb.h"

namespace quantd {

// The inputs of one run of the model.
struct Sample {
  std::vector<Value> inputs;  // In the model's order and types.
  std::vector<int64_t> labels;
  size_t index = 0;   // In its set.
  uint64_t seed = 0;  // For DrawFor. It is the same in every set.
};

// How inputs are drawn at random.
struct Draw {
  int64_t open_size = 1;  // Of a dynamic axis other than the first.
  std::map<std::string, Bounds> ranges;  // By input. Else [0, 1).
};

// Where a sample is in the request.
struct SampleLocation {
  const v1::Batch* batch;  // Null for a random one, whose seed is `index`.
  int index;               // Of the batch, to name one that has no name.
  // Unset for the whole batch. Else the rows taken from every input whose first
  // axis is dynamic and has `batch_rows` rows.
  std::optional<int64_t> first_row;
  int64_t rows = 1;
  int64_t batch_rows = 0;
  std::shared_ptr<const Draw> draw;
  bool runs_alone_only = false;  // Whether the model fails on several rows.
  std::vector<SampleLocation>
      more_rows;  // Other samples, joined to this one along the first axis.
  uint64_t seed = 0;
};

// A tensor of a request, which shares its blob's bytes.
absl::StatusOr<Tensor> ReadTensor(const v1::Tensor& tensor,
                                  const BlobOpener& open_blob);

// The batch's tensor for one of the model's inputs, or null.
const v1::Tensor* FindInput(const v1::Batch& batch,
                            std::span<const Port> inputs, const Port& input);

// The batch's longest dynamic first axis. Inputs with a shorter one are shared.
int64_t RowsIn(const v1::Batch& batch, std::span<const Port> inputs);

// Samples that are read from their blobs each time they are needed, so that
// only those in use take memory. The arguments must outlive it. Thread-safe.
class SampleSet {
 public:
  SampleSet(std::span<const Port> inputs, const BlobOpener& open_blob,
            std::vector<SampleLocation> locations)
      : inputs_(inputs),
        open_blob_(&open_blob),
        locations_(std::move(locations)) {}

  size_t size() const { return locations_.size(); }
  // For messages: "0003.npz", or "all.npy, sample 17".
  std::string NameOf(size_t index) const;

  // Refuses a sample that does not fit the model's inputs.
  absl::StatusOr<Sample> Load(size_t index) const;

  // What a client's runtime gave for the sample, in these ports' types.
  absl::StatusOr<std::vector<std::vector<Tensor>>> LoadOutputs(
      size_t index, std::span<const Port> outputs) const;
  const SampleLocation& location(size_t index) const {
    return locations_[index];
  }

  SampleSet Subset(std::span<const size_t> indices) const;
  // The same samples, with these seeds.
  SampleSet Seeded(std::span<const uint64_t> seeds) const;
  SampleSet First(size_t count) const;
  SampleSet After(size_t count) const;

  // Joins rows that were cut from batches into batches again, as large as those
  // were, up to a limit.
  SampleSet Rebatched() const;
  // The first row of each such batch.
  SampleSet Unbatched() const;
  // The samples that there were before that.
  size_t CountRows() const;

 private:
  absl::StatusOr<Sample> LoadAlone(const SampleLocation& location) const;
  // The shapes of a row's inputs. Empty unless it can join others of that kind.
  std::string KindOf(const SampleLocation& location) const;
  absl::StatusOr<Tensor> ReadInput(const SampleLocation& location,
                                   const Port& input) const;
  absl::StatusOr<std::vector<int64_t>> ReadLabels(
      const SampleLocation& location) const;

  std::span<const Port> inputs_;
  const BlobOpener* open_blob_;
  std::vector<SampleLocation> locations_;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_DATA_SAMPLE_SET_H_
