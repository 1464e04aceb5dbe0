#ifndef QUANTD_ENGINE_METRICS_DETECTIONS_H_
#define QUANTD_ENGINE_METRICS_DETECTIONS_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/metrics/output_layout.h"
#include "engine/metrics/rows.h"
#include "engine/runtime/stock_model.h"

namespace quantd {

// Reads a detector's outputs as objects.

struct Detection {
  std::array<float, 4> box;  // Left, top, right and bottom.
  int label;
  float score;
};

// The area that two boxes share, over the area that they cover.
double Overlap(const Detection& one, const Detection& other);

// Where a detector has its boxes, scores and classes.
struct DetectorLayout {
  // A run of columns in an output that has a row for each object.
  struct Columns {
    // All of the output's columns.
    Rows In(const Outputs& outputs) const;

    size_t output;
    int64_t first = 0;
    int64_t count = 1;
    bool rows_come_last = false;  // As in [batch, columns, rows].
    bool is_list = false;         // Whether the output has no axis for columns.
  };
  enum class Logits { kNone, kSigmoid, kSoftmax };

  // From the float outputs of some samples. Only `candidates` are looked at.
  // Unless the user has said that it `is_detector`, it takes more evidence.
  static std::optional<DetectorLayout> Find(
      std::span<const OutputLayout> layouts, std::span<const size_t> candidates,
      std::span<const Outputs> samples, bool is_detector);

  // For each image of the batch, the best objects with at least that score,
  // after non-maximum suppression.
  std::vector<std::vector<Detection>> Decode(const Outputs& outputs,
                                             float least_score) const;

  Columns boxes;
  Columns scores;  // Of each class, or of the one that `labels` has.
  std::optional<Columns> labels;
  bool is_centred = false;  // Whether boxes are a centre and a size.
  // Whether the first score is that of any object, and multiplies the others.
  bool has_objectness = false;
  Logits logits = Logits::kNone;
  std::optional<int64_t> background;  // The class that is no object.
  // Whether the outputs have more, such as landmarks.
  bool has_other_columns = false;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_METRICS_DETECTIONS_H_
