#ifndef QUANTD_ENGINE_EVALUATE_OUTPUT_TALLY_H_
#define QUANTD_ENGINE_EVALUATE_OUTPUT_TALLY_H_

#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/evaluate/class_axis.h"
#include "engine/runtime/difference.h"

namespace quantd {

// How one output does as class scores.
struct Hits {
  Hits& operator+=(const Hits& other);
  // Whether the float model is right so rarely that the labels cannot be for
  // this output.
  bool IsChance() const;

  int64_t rows = 0;
  int64_t agreeing_rows = 0;
  int64_t classes = 0;
  int64_t labels = 0;  // Those for which the output had one row each. Negative
                       // ones are left out.
  int64_t by_original = 0;
  int64_t by_delivered = 0;
  int64_t out_of_range = 0;
};

// One output of two models, as sums that add across samples.
struct OutputTally {
  static OutputTally Of(std::span<const Tensor> expected,
                        std::span<const Tensor> actual,
                        std::span<const int64_t> labels,
                        const ClassAxis& class_axis);
  OutputTally& operator+=(const OutputTally& other);

  Difference difference;
  double squared_noise =
      0;  // The sum over the samples of their noise, squared.
  Hits hits;
};

// The place of the output that the labels are for: the one that the original
// model is best at. Others, such as embeddings, fit only by their shape.
size_t LabelledOutput(std::span<const OutputTally> tallies);

// What max_drop limits.
struct Drop {
  double points = 0;
  bool by_labels = false;  // Else every answer that changed counts as lost.
};
// Nothing if no output has class scores. Refuses labels past the last class.
absl::StatusOr<std::optional<Drop>> DropOf(
    std::span<const OutputTally> tallies);

}  // namespace quantd

#endif  // QUANTD_ENGINE_EVALUATE_OUTPUT_TALLY_H_
