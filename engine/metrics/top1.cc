// Whether the highest class score stays in place, and whether it is the label.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "engine/base/invalid.h"
#include "engine/metrics/difference.h"
#include "engine/metrics/metric.h"
#include "engine/metrics/rows.h"

namespace quantd {
namespace {

// The places in a tally.
enum Count : size_t {
  kRows,
  kAgreeing,
  kLabels,  // Those that had a row each, and are not negative.
  kRight,   // In the float model.
  kLost,
  kGained,
  kOutOfRange,
  kGuessed,  // What chance would get right.
  kCounts,
};

// An integer or a string is an answer as it stands.
bool HasAnswers(std::span<const Tensor> output) {
  return !std::ranges::all_of(output, IsMeasurement, &Tensor::type);
}

// Whether the float model is right so rarely that the labels cannot be for this
// output.
bool IsChance(const Tally& hits) {
  const double guessed = hits.Total(kGuessed);
  return hits.Total(kLabels) == 0 ||
         hits.Total(kRight) <=
             guessed + (2 * std::sqrt(guessed *
                                      (1 - (guessed / hits.Total(kLabels)))));
}

// In points.
Estimate AccuracyDrop(const Tally& hits) {
  const auto drop = [](const Tally::Sums& sums) {
    return 100 * (sums[kLost] - sums[kGained]) / sums[kLabels];
  };
  Estimate estimate = hits.Of(drop, {-100, 100});
  estimate.interval = [hits](double times) {
    const auto [low, high] =
        DropInterval(hits.Total(kLost) * times, hits.Total(kGained) * times,
                     hits.Total(kLabels) * times);
    return Interval{100 * low, 100 * high};
  };
  return estimate;
}

// The same, if every answer that changed is lost.
Estimate AgreementDrop(const Tally& hits) {
  const Estimate share = hits.Share(kAgreeing, kRows);
  return {100 - (100 * share.value), 100 * share.error, [share](double times) {
            const auto [low, high] = share.interval(times);
            return Interval{100 - (100 * high), 100 - (100 * low)};
          }};
}

class Top1 : public Metric {
 public:
  explicit Top1(const Criteria& criteria)
      : criteria_(criteria),
        options_(criteria.options),
        hits_(criteria.outputs.size()) {}

  void Add(const Comparison& sample) override {
    has_labels_ |= !sample.labels.empty();
    for (size_t output = 0; output < hits_.size(); ++output) {
      if (!HasClasses(output, sample)) continue;
      const std::vector<Tensor>& expected = sample.expected[output];
      const std::vector<Tensor>& actual = sample.actual[output];
      Tally::Sums sums(kCounts);
      if (HasAnswers(expected) || HasAnswers(actual)) {
        const Difference difference = Compare(expected, actual);
        sums[kRows] = difference.exact;
        sums[kAgreeing] = difference.exact - difference.mismatches;
      } else {
        for (size_t i = 0; i < std::min(expected.size(), actual.size()); ++i) {
          CountHits(sample, output, i, sums);
        }
      }
      hits_[output].Add(sample.index, sums);
    }
  }

  void Merge(const Metric& other) override {
    const auto& more = static_cast<const Top1&>(other);
    has_labels_ |= more.has_labels_;
    classes_ = std::max(classes_, more.classes_);
    for (size_t i = 0; i < hits_.size(); ++i) hits_[i].Merge(more.hits_[i]);
  }

  std::vector<Figure> Figures() const override {
    std::vector<Figure> figures;
    const v1::Task task = criteria_.task.kind;
    for (const TaskOutput& output : criteria_.task.outputs) {
      const Tally& hits = hits_[output.place];
      if (hits.Total(kRows) > 0 &&
          (task == v1::TASK_CLASSIFICATION || task == v1::TASK_LANGUAGE)) {
        figures.push_back(
            {task == v1::TASK_LANGUAGE ? "same_token" : "top1_agreement",
             output.place, hits.Share(kAgreeing, kRows), hits.Total(kRows)});
      }
    }
    if (const Tally& hits = hits_[Labelled()];
        !IsChance(hits) && hits.Total(kOutOfRange) == 0) {
      figures.push_back(
          {"top1_drop", Labelled(), AccuracyDrop(hits), hits.Total(kLabels)});
    }
    return figures;
  }

  absl::StatusOr<Finding> Conclude(v1::Report& report) const override {
    for (int i = 0; i < std::ssize(hits_); ++i) {
      if (hits_[i].Total(kRows) == 0) continue;
      report.mutable_outputs(i)->set_top1_agreement(hits_[i].Total(kAgreeing) /
                                                    hits_[i].Total(kRows));
    }
    if (has_labels_) ReportAccuracy(report);
    if (!options_.has_max_drop()) return Finding();
    ASSIGN_OR_RETURN(const std::optional<Estimate> drop, Drop());
    if (!drop) {
      return Finding{false,
                     "no output has class scores, so max_drop cannot be met"};
    }
    const bool met = drop->value <= options_.max_drop() + 1e-9;
    return Finding{
        met,
        absl::StrFormat(
            "top-1 %s is down %.2f points, which %s the max_drop of %g",
            IsChance(hits_[Labelled()]) ? "agreement" : "accuracy", drop->value,
            met ? "is within" : "exceeds", options_.max_drop()),
        TimesToSettle(*drop, options_.max_drop())};
  }

  absl::StatusOr<double> ShortfallDb() const override {
    if (!options_.has_max_drop()) return 0;
    ASSIGN_OR_RETURN(const std::optional<Estimate> drop, Drop());
    if (!drop || drop->value <= options_.max_drop() + 1e-9) return 0;
    // Answers change about in proportion to the noise's amplitude.
    return std::clamp(20 * std::log10(drop->value / options_.max_drop()), 2.0,
                      6.0);
  }

 private:
  // Boxes, vectors and sound have a largest element too, which means nothing.
  bool HasClasses(size_t output, const Comparison& sample) const {
    const v1::Task task = criteria_.task.kind;
    if (criteria_.outputs[output].is_state) return false;
    if (task == v1::TASK_TENSOR || options_.has_max_drop() ||
        !sample.labels.empty()) {
      return true;
    }
    if (!criteria_.InTask(output)) return HasAnswers(sample.expected[output]);
    return task == v1::TASK_CLASSIFICATION || task == v1::TASK_LANGUAGE ||
           task == v1::TASK_SEGMENTATION;
  }

  void CountHits(const Comparison& sample, size_t output, size_t which,
                 Tally::Sums& sums) {
    const Tensor& expected = sample.expected[output][which];
    const Tensor& actual = sample.actual[output][which];
    const v1::Task task = criteria_.task.kind;
    const TaskOutput* known =
        task == v1::TASK_CLASSIFICATION || task == v1::TASK_LANGUAGE
            ? criteria_.InTask(output)
            : nullptr;
    const std::optional<int> axis =
        known ? known->axis
              : criteria_.outputs[output].class_axis.In(expected.shape());
    if ((!axis && !known) || axis >= expected.rank()) return;
    const Scale scale = known ? known->scale : Scale::kLogits;
    const Rows before(expected, axis);
    const Rows after(actual.rank() == expected.rank() ? actual : Tensor(),
                     axis);
    const bool is_labelled = sample.expected[output].size() == 1 &&
                             std::ssize(sample.labels) == before.size() &&
                             after.size() == before.size();
    const int64_t classes = std::max<int64_t>(2, before.width());
    if (is_labelled) classes_ = std::max(classes_, classes);
    for (int64_t row = 0; row < before.size(); ++row) {
      if (sample.IsPadding(output, row, before.size())) continue;
      const int64_t first = TopClass(before[row], scale);
      const int64_t second =
          row < after.size() ? TopClass(after[row], scale) : -2;
      sums[kRows] += 1;
      sums[kAgreeing] += first == second ? 1 : 0;
      if (!is_labelled || sample.labels[row] < 0) continue;
      const int64_t label = sample.labels[row];
      sums[kLabels] += 1;
      sums[kRight] += first == label ? 1 : 0;
      sums[kLost] += first == label && second != label ? 1 : 0;
      sums[kGained] += first != label && second == label ? 1 : 0;
      sums[kOutOfRange] += label >= classes ? 1 : 0;
      sums[kGuessed] += 1.0 / classes;
    }
  }

  // The output that the labels are for: the one that the float model is best
  // at. Others, such as embeddings, fit only by their shape.
  size_t Labelled() const {
    return std::ranges::max_element(hits_, {},
                                    [](const Tally& hits) {
                                      return std::pair(hits.Total(kRight),
                                                       hits.Total(kLabels));
                                    }) -
           hits_.begin();
  }

  // Without usable labels, every answer that changed counts as lost. Nothing if
  // no output has class scores.
  absl::StatusOr<std::optional<Estimate>> Drop() const {
    const Tally& labelled = hits_[Labelled()];
    if (labelled.Total(kOutOfRange) > 0) {
      return Invalid(
          std::llround(labelled.Total(kOutOfRange)),
          " labels are not among the model's ", classes_,
          " classes, so max_drop cannot be measured. Labels count from 0");
    }
    if (!IsChance(labelled)) return AccuracyDrop(labelled);
    std::optional<Estimate> worst;
    for (const Tally& hits : hits_) {
      if (hits.Total(kRows) == 0) continue;
      const Estimate drop = AgreementDrop(hits);
      if (!worst || drop.value > worst->value) worst = drop;
    }
    return worst;
  }

  void ReportAccuracy(v1::Report& report) const {
    const Tally& hits = hits_[Labelled()];
    const double labels = hits.Total(kLabels);
    if (labels == 0) {
      report.add_warnings(
          "The labels were not used: no output has one row of class scores for "
          "each.");
      return;
    }
    v1::AccuracyReport& accuracy = *report.mutable_accuracy();
    accuracy.set_output(criteria_.outputs[Labelled()].name);
    accuracy.set_labelled_samples(std::llround(labels));
    accuracy.set_float_top1(hits.Total(kRight) / labels);
    accuracy.set_quantized_top1(
        (hits.Total(kRight) - hits.Total(kLost) + hits.Total(kGained)) /
        labels);
    if (hits.Total(kOutOfRange) > 0) {
      report.add_warnings(absl::StrCat(std::llround(hits.Total(kOutOfRange)),
                                       " labels are not classes of output '",
                                       accuracy.output(),
                                       "'. Labels count from 0."));
    } else if (options_.has_max_drop() && IsChance(hits)) {
      report.add_warnings(
          "On these labels the float model does no better than chance, so "
          "max_drop counts every answer that changed.");
    }
  }

  const Criteria& criteria_;
  const v1::Options& options_;
  std::vector<Tally> hits_;  // By output.
  int64_t classes_ = 0;      // Of the outputs that labels fit.
  bool has_labels_ = false;
};

}  // namespace

std::unique_ptr<Metric> MakeTop1(const Criteria& criteria) {
  if (!criteria.is_final && !HasBudget(criteria.options)) return nullptr;
  return std::make_unique<Top1>(criteria);
}

}  // namespace quantd
