// TVM's check: an output is close if shapes and types agree, integers are
// equal, and floats are within atol + rtol * |actual|.
#include <cmath>

#include "absl/strings/str_format.h"
#include "engine/graph/tensor_cast.h"
#include "engine/metrics/metric.h"

namespace quantd {
namespace {

constexpr double kDefaultTolerance = 0.01;

bool AllClose(std::span<const Tensor> expected, std::span<const Tensor> actual,
              double atol, double rtol) {
  const auto is_close = [&](double wanted, double got) {
    return wanted == got || (std::isnan(wanted) && std::isnan(got)) ||
           (std::isfinite(got) &&
            std::abs(wanted - got) <= atol + (rtol * std::abs(got)));
  };
  return std::ranges::equal(
      expected, actual, [&](const Tensor& wanted, const Tensor& got) {
        if (wanted.type() != got.type() || wanted.shape() != got.shape()) {
          return false;
        }
        if (!IsFloat(wanted.type())) return wanted.bytes() == got.bytes();
        return std::ranges::equal(
            Cast(wanted, DType::kFloat64)->values<double>(),
            Cast(got, DType::kFloat64)->values<double>(), is_close);
      });
}

class Tolerance : public Metric {
 public:
  explicit Tolerance(const v1::Options& options)
      : options_(options),
        atol_(options.has_atol() ? options.atol() : kDefaultTolerance),
        rtol_(options.has_rtol() ? options.rtol() : kDefaultTolerance) {}

  void Add(const Comparison& sample) override {
    for (size_t i = 0; i < sample.expected.size(); ++i, ++tensors_) {
      if (!AllClose(sample.expected[i], sample.actual[i], atol_, rtol_)) {
        ++failed_;
      }
    }
  }

  void Merge(const Metric& other) override {
    tensors_ += static_cast<const Tolerance&>(other).tensors_;
    failed_ += static_cast<const Tolerance&>(other).failed_;
  }

  absl::StatusOr<Finding> Conclude(v1::Report& report) const override {
    v1::ToleranceReport& figures = *report.mutable_tolerance();
    figures.set_atol(atol_);
    figures.set_rtol(rtol_);
    figures.set_tensors(tensors_);
    figures.set_passed_tensors(tensors_ - failed_);
    const bool asked =
        options_.has_atol() || options_.has_rtol() || options_.has_err_rate();
    if (!asked || options_.err_rate() < 0) return Finding();
    const bool met =
        static_cast<double>(failed_) / tensors_ <= options_.err_rate();
    return Finding{
        met, absl::StrFormat("%d of %d output tensors are out of tolerance, "
                             "which %s the err_rate of %g",
                             failed_, tensors_, met ? "is within" : "exceeds",
                             options_.err_rate())};
  }

 private:
  const v1::Options& options_;
  const double atol_;
  const double rtol_;
  uint64_t tensors_ = 0;
  uint64_t failed_ = 0;
};

}  // namespace

std::unique_ptr<Metric> MakeTolerance(const Criteria& criteria) {
  if (!criteria.is_final) return nullptr;
  return std::make_unique<Tolerance>(criteria.options);
}

}  // namespace quantd
