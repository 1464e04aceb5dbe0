#include "engine/metrics/detections.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "engine/metrics/rows.h"

namespace quantd {
namespace {

constexpr double kSuppressedOverlap = 0.7;
constexpr size_t kMaxDetections = 100;
constexpr size_t kMaxCandidates = 3000;

// The score of each class.
std::vector<double> ScoresOf(const DetectorLayout& layout,
                             std::span<const float> row) {
  std::vector<double> scores(row.begin(), row.end());
  if (layout.logits == DetectorLayout::Logits::kSoftmax) {
    scores = LogProbabilities(row, Scale::kLogits);
    for (double& score : scores) score = std::exp(score);
  } else if (layout.logits == DetectorLayout::Logits::kSigmoid) {
    for (double& score : scores) score = 1 / (1 + std::exp(-score));
  }
  if (layout.background) scores[*layout.background] = 0;
  if (layout.has_objectness) {
    const double objectness = scores[0];
    scores.erase(scores.begin());
    for (double& score : scores) score *= objectness;
  }
  return scores;
}

std::vector<Detection> Suppressed(std::vector<Detection> found) {
  std::ranges::stable_sort(found, std::greater(), &Detection::score);
  found.resize(std::min(found.size(), kMaxCandidates));
  std::vector<Detection> kept;
  for (const Detection& next : found) {
    if (kept.size() < kMaxDetections &&
        std::ranges::none_of(kept, [&](const Detection& better) {
          return better.label == next.label &&
                 Overlap(better, next) > kSuppressedOverlap;
        })) {
      kept.push_back(next);
    }
  }
  return kept;
}

}  // namespace

double Overlap(const Detection& one, const Detection& other) {
  const auto area = [](double left, double top, double right, double bottom) {
    return std::max(0.0, right - left) * std::max(0.0, bottom - top);
  };
  const auto& [a, b] = std::tie(one.box, other.box);
  if (a == b) return 1;
  const double shared = area(std::max(a[0], b[0]), std::max(a[1], b[1]),
                             std::min(a[2], b[2]), std::min(a[3], b[3]));
  return shared > 0
             ? shared / (std::apply(area, a) + std::apply(area, b) - shared)
             : 0;
}

Rows DetectorLayout::Columns::In(const Outputs& outputs) const {
  const std::vector<Tensor>& tensors = outputs[output];
  if (tensors.size() != 1 || tensors[0].rank() < (rows_come_last ? 2 : 1)) {
    return {Tensor(), std::nullopt};
  }
  if (is_list) return {tensors[0], std::nullopt};
  return {tensors[0], tensors[0].rank() - (rows_come_last ? 2 : 1)};
}

std::vector<std::vector<Detection>> DetectorLayout::Decode(
    const Outputs& outputs, float least_score) const {
  const Rows box_rows = boxes.In(outputs);
  const Rows score_rows = scores.In(outputs);
  const Rows label_rows = labels.value_or(scores).In(outputs);
  const auto fits = [&](const Rows& rows, const Columns& columns) {
    return rows.size() > 0 && rows.size() == box_rows.size() &&
           rows.width() >= columns.first + columns.count;
  };
  if (!fits(box_rows, boxes) || !fits(score_rows, scores) ||
      !fits(label_rows, labels.value_or(scores))) {
    return {};
  }
  const Tensor& tensor = outputs[boxes.output][0];
  std::vector<std::vector<Detection>> images(
      tensor.rank() > 2 ? tensor.shape()[0] : 1);
  for (int64_t row = 0; row < box_rows.size(); ++row) {
    const std::vector<double> by_class =
        ScoresOf(*this, score_rows[row].subspan(scores.first, scores.count));
    const auto best = std::ranges::max_element(by_class);
    const float* box = box_rows[row].data() + boxes.first;
    const float label = labels ? label_rows[row][labels->first]
                               : static_cast<float>(best - by_class.begin());
    // Each of these tests also fails on a NaN.
    if (!(*best >= least_score && std::abs(label) < 1e9 &&
          std::isfinite(box[0] + box[1] + box[2] + box[3] + *best))) {
      continue;
    }
    Detection found{{box[0], box[1], box[2], box[3]},
                    static_cast<int>(label),
                    static_cast<float>(*best)};
    if (is_centred) {
      found.box = {box[0] - (box[2] / 2), box[1] - (box[3] / 2),
                   box[0] + (box[2] / 2), box[1] + (box[3] / 2)};
    }
    images[row * images.size() / box_rows.size()].push_back(found);
  }
  for (std::vector<Detection>& image : images) {
    image = Suppressed(std::move(image));
  }
  return images;
}

}  // namespace quantd
