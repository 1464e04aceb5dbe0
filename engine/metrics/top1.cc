// Whether the highest class score stays in place, and whether it is the label.
#include <cmath>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "engine/base/invalid.h"
#include "engine/graph/tensor_cast.h"
#include "engine/metrics/class_axis.h"
#include "engine/metrics/difference.h"
#include "engine/metrics/metric.h"

namespace quantd {
namespace {

// How one output does as class scores.
struct Hits {
  Hits& operator+=(const Hits& other) {
    rows += other.rows;
    agreeing_rows += other.agreeing_rows;
    classes = std::max(classes, other.classes);
    labels += other.labels;
    by_original += other.by_original;
    by_delivered += other.by_delivered;
    out_of_range += other.out_of_range;
    return *this;
  }

  // Whether the float model is right so rarely that the labels cannot be for
  // this output.
  bool IsChance() const {
    const double choices = std::max<double>(1, classes);
    const double guessed = labels / choices;
    return by_original <=
           guessed + (2 * std::sqrt(guessed * (1 - (1 / choices))));
  }

  int64_t rows = 0;
  int64_t agreeing_rows = 0;
  int64_t classes = 0;
  int64_t labels = 0;  // Those that had a row each, and are not negative.
  int64_t by_original = 0;
  int64_t by_delivered = 0;
  int64_t out_of_range = 0;
};

// Where the scores are largest along `axis`, for each index of the other axes.
std::vector<int64_t> TopClasses(const Tensor& scores, int axis) {
  const Tensor numbers = *Cast(scores, DType::kFloat32);
  const AxisView view(scores.shape(), axis);
  std::vector<int64_t> picked(view.outer * view.inner);
  for (int64_t row = 0; row < std::ssize(picked); ++row) {
    const float* first = numbers.values<float>().data() +
                         (row / view.inner * view.length * view.inner) +
                         (row % view.inner);
    for (int64_t c = 1; c < view.length; ++c) {
      if (first[c * view.inner] > first[picked[row] * view.inner]) {
        picked[row] = c;
      }
    }
  }
  return picked;
}

Hits CountHits(const Tensor& expected, const Tensor& actual,
               std::span<const int64_t> labels, const ClassAxis& class_axis) {
  const std::optional<int> axis = class_axis.In(expected.shape());
  if (!axis || !IsMeasurement(expected.type()) ||
      !IsMeasurement(actual.type())) {
    return {};
  }
  const std::vector<int64_t> before = TopClasses(expected, *axis);
  const std::vector<int64_t> after = actual.rank() == expected.rank()
                                         ? TopClasses(actual, *axis)
                                         : std::vector<int64_t>();
  Hits hits{.rows = std::ssize(before), .classes = expected.shape()[*axis]};
  for (size_t row = 0; row < std::min(before.size(), after.size()); ++row) {
    hits.agreeing_rows += before[row] == after[row] ? 1 : 0;
  }
  if (before.size() != labels.size() || after.size() != labels.size()) {
    return hits;
  }
  for (size_t row = 0; row < labels.size(); ++row) {
    hits.labels += labels[row] >= 0 ? 1 : 0;
    hits.by_original += before[row] == labels[row] ? 1 : 0;
    hits.by_delivered += after[row] == labels[row] ? 1 : 0;
    hits.out_of_range += labels[row] >= hits.classes ? 1 : 0;
  }
  return hits;
}

// An integer or a string is an answer as it stands.
bool HasAnswers(std::span<const Tensor> output) {
  return !std::ranges::all_of(output, IsMeasurement, &Tensor::type);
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
      const std::vector<Tensor>& expected = sample.expected[output];
      const std::vector<Tensor>& actual = sample.actual[output];

      if (HasAnswers(expected) || HasAnswers(actual)) {
        const Difference sums = Compare(expected, actual);
        hits_[output] += {sums.exact, sums.exact - sums.mismatches};
      }
      for (size_t i = 0; i < std::min(expected.size(), actual.size()); ++i) {
        hits_[output] +=
            CountHits(expected[i], actual[i],
                      sample.labels.first(
                          expected.size() == 1 ? sample.labels.size() : 0),
                      criteria_.class_axes[output]);
      }
    }
  }

  void Merge(const Metric& other) override {
    const auto& more = static_cast<const Top1&>(other);
    has_labels_ |= more.has_labels_;
    for (size_t i = 0; i < hits_.size(); ++i) hits_[i] += more.hits_[i];
  }

  absl::StatusOr<Finding> Conclude(v1::Report& report) const override {
    for (int i = 0; i < std::ssize(hits_); ++i) {
      if (hits_[i].rows == 0) continue;
      report.mutable_outputs(i)->set_top1_agreement(
          static_cast<double>(hits_[i].agreeing_rows) / hits_[i].rows);
    }
    if (has_labels_) ReportAccuracy(report);
    if (!options_.has_max_drop()) return Finding();
    ASSIGN_OR_RETURN(const std::optional<double> drop, Drop());
    if (!drop) {
      return Finding{false,
                     "no output has class scores, so max_drop cannot be met"};
    }
    const bool met = *drop <= options_.max_drop() + 1e-9;
    return Finding{
        met, absl::StrFormat(
                 "top-1 %s is down %.2f points, which %s the max_drop of %g",
                 Labelled().IsChance() ? "agreement" : "accuracy", *drop,
                 met ? "is within" : "exceeds", options_.max_drop())};
  }

  absl::StatusOr<double> ShortfallDb(size_t) const override {
    ASSIGN_OR_RETURN(const std::optional<double> drop, Drop());
    if (!drop || *drop <= options_.max_drop()) return 0;
    // Answers change about in proportion to the noise's amplitude.
    return std::clamp(20 * std::log10(*drop / options_.max_drop()), 2.0, 6.0);
  }

 private:
  // The output that the labels are for: the one that the float model is best
  // at. Others, such as embeddings, fit only by their shape.
  const Hits& Labelled() const {
    return *std::ranges::max_element(hits_, {}, [](const Hits& hits) {
      return std::pair(hits.by_original, hits.labels);
    });
  }

  // In points. Without usable labels, every answer that changed counts as lost.
  // Nothing if no output has class scores.
  absl::StatusOr<std::optional<double>> Drop() const {
    const Hits& labelled = Labelled();
    if (labelled.out_of_range > 0) {
      return Invalid(
          labelled.out_of_range, " labels are not among the model's ",
          labelled.classes,
          " classes, so max_drop cannot be measured. Labels count from 0");
    }
    if (!labelled.IsChance()) {
      return 100.0 * (labelled.by_original - labelled.by_delivered) /
             labelled.labels;
    }
    std::optional<double> drop;
    for (const Hits& hits : hits_) {
      if (hits.rows == 0) continue;
      drop = std::max(drop.value_or(0),
                      100 - (100.0 * hits.agreeing_rows / hits.rows));
    }
    return drop;
  }

  void ReportAccuracy(v1::Report& report) const {
    const Hits& hits = Labelled();
    if (hits.labels == 0) {
      report.add_warnings(
          "The labels were not used: no output has one row of class scores for "
          "each.");
      return;
    }
    v1::AccuracyReport& accuracy = *report.mutable_accuracy();
    accuracy.set_output(criteria_.outputs[&hits - hits_.data()]);
    accuracy.set_labelled_samples(hits.labels);
    accuracy.set_float_top1(1.0 * hits.by_original / hits.labels);
    accuracy.set_quantized_top1(1.0 * hits.by_delivered / hits.labels);
    if (hits.out_of_range > 0) {
      report.add_warnings(
          absl::StrCat(hits.out_of_range, " labels are not classes of output '",
                       accuracy.output(), "'. Labels count from 0."));
    } else if (options_.has_max_drop() && hits.IsChance()) {
      report.add_warnings(
          "On these labels the float model does no better than chance, so "
          "max_drop counts every answer that changed.");
    }
  }

  const Criteria& criteria_;
  const v1::Options& options_;
  std::vector<Hits> hits_;  // By output.
  bool has_labels_ = false;
};

}  // namespace

std::unique_ptr<Metric> MakeTop1(const Criteria& criteria) {
  if (!criteria.is_final && !criteria.options.has_max_drop()) return nullptr;
  return std::make_unique<Top1>(criteria);
}

}  // namespace quantd
