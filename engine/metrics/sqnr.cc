// The signal-to-quantization-noise ratio of each output, or of each of its
// parts.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "engine/metrics/difference.h"
#include "engine/metrics/metric.h"

namespace quantd {
namespace {

absl::Status ReportOutput(const std::string& name, const Difference& difference,
                          v1::Report& report) {
  if (difference.undefined > 0 && difference.compared == 0) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the original model gives only NaN for output '", name,
        "' on the evaluation samples, so there is nothing to check against"));
  }
  v1::OutputReport& output = *report.add_outputs();
  output.set_name(name);
  output.set_sqnr_db(difference.SqnrDb());
  output.set_cosine(difference.Cosine());
  output.set_max_abs_error(difference.max_error);

  const auto warn_if = [&](bool happened, std::string_view what) {
    if (happened) {
      report.add_warnings(absl::StrCat("Output '", name, "' ", what));
    }
  };
  warn_if(difference.undefined > 0,
          "has NaN in the original model; those elements were left out.");
  warn_if(difference.broken > 0,
          "has NaN or infinities that the original model does not have.");
  warn_if(difference.mismatches > 0,
          absl::StrFormat(
              "holds classes or indices, of which %.1f%% changed. Its SQNR "
              "counts each as wholly wrong: 10 dB is one in ten.",
              100 * difference.noise / difference.signal));
  warn_if(difference.shape_mismatches > 0,
          "changed its shape on some samples. What one model has beyond the "
          "other counts as error.");
  warn_if(
      difference.signal == 0 && difference.noise == 0,
      "was empty or zero on every evaluation sample, so it is not checked.");
  return absl::OkStatus();
}

class Sqnr : public Metric {
 public:
  explicit Sqnr(const Criteria& criteria)
      : criteria_(criteria), wholes_(criteria.outputs.size()) {}

  void Add(const Comparison& sample) override {
    for (size_t i = 0; i < wholes_.size(); ++i) {
      const Parts& parts = criteria_.outputs[i].parts;
      const Difference whole = Compare(sample.expected[i], sample.actual[i]);
      wholes_[i] += whole;
      const auto add = [&](const std::string& part, const Difference& sums) {
        parts_[{i, part}].Add(sample.index, {sums.signal, sums.noise});
      };
      const auto edges_in = [&](const Outputs& outputs) {
        return HasTensors(sample, i) && BitWidth(outputs[i][0].type()) >= 8
                   ? parts.EdgesIn(outputs[i][0].shape())
                   : std::vector<int64_t>();
      };
      const std::vector<int64_t> edges = edges_in(sample.expected);
      if (edges.empty() || edges != edges_in(sample.actual)) {
        add("", whole);
        continue;
      }
      for (size_t part = 0; part + 1 < edges.size(); ++part) {
        const auto cut = [&](const Outputs& outputs) {
          return std::vector{
              parts.Cut(outputs[i][0], edges[part], edges[part + 1])};
        };
        add(parts.NameOf(part, sample.expected[i][0].rank()),
            Compare(cut(sample.expected), cut(sample.actual)));
      }
    }
  }

  void Merge(const Metric& other) override {
    const auto& more = static_cast<const Sqnr&>(other);
    for (size_t i = 0; i < wholes_.size(); ++i) wholes_[i] += more.wholes_[i];
    for (const auto& [key, tally] : more.parts_) parts_[key].Merge(tally);
  }

  std::vector<Figure> Figures() const override {
    std::vector<Figure> figures;
    for (const auto& [key, tally] : parts_) {
      const auto& [output, part] = key;
      const int64_t broken = wholes_[output].broken;
      const auto decibels = [&](const Tally::Sums& sums) {
        return Difference{.signal = sums[0], .noise = sums[1], .broken = broken}
            .SqnrDb();
      };
      figures.push_back(
          {"sqnr_db", output,
           tally.Total(1) == 0 && broken == 0
               ? Exactly(kSqnrLimitDb)
               : tally.Of(decibels, {-kSqnrLimitDb, kSqnrLimitDb}),
           1, part, broken > 0});
    }
    return figures;
  }

  absl::StatusOr<Finding> Conclude(v1::Report& report) const override {
    for (size_t i = 0; i < wholes_.size(); ++i) {
      RETURN_IF_ERROR(
          ReportOutput(criteria_.outputs[i].name, wholes_[i], report));
      report.mutable_outputs(i)->set_is_state(criteria_.outputs[i].is_state);
    }
    for (const Figure& figure : Figures()) {
      v1::OutputReport& output = *report.mutable_outputs(*figure.output);
      output.set_sqnr_db(std::min(output.sqnr_db(), figure.estimate.value));
    }
    return Finding();
  }

 private:
  const Criteria& criteria_;
  std::vector<Difference> wholes_;  // By output.
  // Signal and noise, by output and part.
  std::map<std::pair<size_t, std::string>, Tally> parts_;
};

}  // namespace

std::unique_ptr<Metric> MakeSqnr(const Criteria& criteria) {
  return std::make_unique<Sqnr>(criteria);
}

}  // namespace quantd
