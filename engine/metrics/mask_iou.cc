// The intersection of the two masks over their union, as a mean over classes.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/metrics/metric.h"
#include "engine/metrics/rows.h"

namespace quantd {
namespace {

// A class with a smaller share of the pixels is a few specks, and does not
// count, unless it is much of the foreground, as a lesion is.
constexpr double kLeastShare = 1e-3;
constexpr double kLeastForegroundShare = 0.1;
constexpr int64_t kMaxClasses = 4096;
constexpr int64_t kDrawnSide = 96;

// A tally has these for each class in turn.
enum Area : size_t { kBoth, kEither, kAreas };

double Pixels(const Tally::Sums& sums) {
  double all = 0;
  for (size_t c = kEither; c < sums.size(); c += kAreas) all += sums[c];
  return all;
}

// The pixels of all classes but the largest.
double Foreground(const Tally::Sums& sums) {
  double most = 0;
  for (size_t c = kEither; c < sums.size(); c += kAreas) {
    most = std::max(most, sums[c]);
  }
  return Pixels(sums) - most;
}

double MeanIou(const Tally::Sums& sums) {
  const double specks =
      std::min(kLeastShare * Pixels(sums),
               std::max(kLeastForegroundShare * Foreground(sums),
                        FindMetricName("mask_iou")->least_items - 1));
  double total = 0;
  double classes = 0;
  for (size_t c = 0; c < sums.size(); c += kAreas) {
    if (sums[c + kEither] <= specks) continue;
    total += sums[c + kBoth] / sums[c + kEither];
    ++classes;
  }
  return total / classes;
}

// Counted from 1, so that 0 is for a pixel without a valid class.
std::vector<int64_t> ClassesOf(const Tensor& tensor, const TaskOutput& output) {
  const Rows rows(tensor, output.axis);
  std::vector<int64_t> classes(rows.size());
  for (int64_t pixel = 0; pixel < rows.size(); ++pixel) {
    int64_t number = TopClass(rows[pixel], output.scale);
    // Where no class is likely, it means nothing which leads.
    if (output.scale == Scale::kIndependent && rows.width() > 1 &&
        number >= 0) {
      number = rows[pixel][number] > 0.5 ? number + 1 : 0;
    }
    classes[pixel] = number < 0 ? 0 : 1 + (number % kMaxClasses);
  }
  return classes;
}

// The first plane of the mask.
void Draw(std::span<const int64_t> classes, int64_t height, int64_t width,
          v1::Drawing& drawing) {
  const int64_t step = (std::max(height, width) + kDrawnSide - 1) / kDrawnSide;
  drawing.set_mask_width((width + step - 1) / step);
  auto& runs = *drawing.mutable_mask_runs();
  for (int64_t y = 0; y < height; y += step) {
    for (int64_t x = 0; x < width; x += step) {
      const auto number = static_cast<uint32_t>(
          std::max<int64_t>(0, classes[(y * width) + x] - 1));
      if (runs.empty() || runs[runs.size() - 2] != number) {
        runs.Add(number);
        runs.Add(0);
      }
      ++runs[runs.size() - 1];
    }
  }
}

class MaskIou : public SummedMetric {
 public:
  using SummedMetric::SummedMetric;

  void Merge(const Metric& other) override {
    SummedMetric::Merge(other);
    KeepWorst(static_cast<const MaskIou&>(other).worst_, worst_);
  }

  absl::StatusOr<Finding> Conclude(v1::Report& report) const override {
    report.mutable_worst_samples()->Assign(worst_.begin(), worst_.end());
    return Finding();
  }

 private:
  Tally::Sums SumsOf(const Comparison& sample,
                     const TaskOutput& output) override {
    const Tensor& expected = sample.expected[output.place][0];
    const Tensor& actual = sample.actual[output.place][0];
    const std::vector<int64_t> before = ClassesOf(expected, output);
    const std::vector<int64_t> after =
        actual.shape() == expected.shape()
            ? ClassesOf(actual, output)
            : std::vector<int64_t>(before.size());
    Tally::Sums sums;
    for (size_t pixel = 0; pixel < before.size(); ++pixel) {
      const auto [first, second] = std::pair(before[pixel], after[pixel]);
      sums.resize(
          std::max(sums.size(), (std::max(first, second) + 1) * kAreas));
      ++sums[(first * kAreas) + kEither];
      ++sums[(second * kAreas) + (first == second ? kBoth : kEither)];
    }
    Shape plane = expected.shape();
    if (output.axis) plane.erase(plane.begin() + *output.axis);
    if (plane.size() > 3 && plane.back() == 1) plane.pop_back();
    if (criteria().is_final && plane.size() >= 2 && !before.empty()) {
      v1::WorstSample view;
      view.set_name(sample.name);
      view.set_value(MeanIou(sums));
      Draw(before, plane[plane.size() - 2], plane.back(),
           *view.mutable_original());
      Draw(after, plane[plane.size() - 2], plane.back(),
           *view.mutable_quantized());
      if (std::isfinite(view.value())) KeepWorst({&view, 1}, worst_);
    }
    return sums;
  }

  std::vector<Figure> FiguresOf(const Tally& tally) const override {
    const Estimate iou = tally.Of(MeanIou, {0, 1});
    if (!std::isfinite(iou.value)) return {};
    // Masks that are all background show nothing.
    return {
        {"mask_iou", {}, iou, std::max(1.0, tally.Of(Foreground, {}).value)}};
  }

  std::vector<v1::WorstSample> worst_;
};

}  // namespace

std::unique_ptr<Metric> MakeMaskIou(const Criteria& criteria) {
  if (criteria.task.kind != v1::TASK_SEGMENTATION) return nullptr;
  return std::make_unique<MaskIou>(criteria);
}

}  // namespace quantd
