// The Kullback-Leibler divergence of the class or token probabilities, and the
// ratio of the perplexities.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/metrics/metric.h"
#include "engine/metrics/rows.h"

namespace quantd {
namespace {

// For a row that is missing or not a number.
constexpr double kMostNats = 1000;

enum Sum : size_t {
  kScoredRows,
  kNats,
  kTokens,
  kExtraLoss,
  kFloatGain,
  kSums
};

// In probabilities that were rounded to a grid, 0 stands for anything under
// half a step. A step is at most the least of the others, and at most 8 bits'
// worth.
std::vector<float> Unrounded(std::span<const float> got,
                             std::span<const float> wanted) {
  std::vector<float> values(got.begin(), got.end());
  if (std::ranges::max(got) <= 0) return values;
  float step = 1.0F / 255;
  for (const float value : got) {
    if (value > 0) step = std::min(step, value);
  }
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i] == 0) values[i] = std::min(wanted[i], step / 2);
  }
  return values;
}

class Divergence : public SummedMetric {
 public:
  using SummedMetric::SummedMetric;

 private:
  Tally::Sums SumsOf(const Comparison& sample,
                     const TaskOutput& output) override {
    const Tensor& expected = sample.expected[output.place][0];
    const Tensor& actual = sample.actual[output.place][0];
    Tally::Sums sums(kSums);
    if (!IsFloat(expected.type()) || output.scale == Scale::kClassNumbers) {
      return sums;
    }
    const Rows before(expected, output.axis);
    const Rows after(actual.shape() == expected.shape() ? actual : Tensor(),
                     output.axis);
    const std::vector<float> tokens = Tokens(sample, expected);
    for (int64_t row = 0; row < before.size(); ++row) {
      if (sample.IsPadding(output.place, row, before.size())) continue;
      const std::vector<double> wanted =
          LogProbabilities(before[row], output.scale);
      if (std::isnan(wanted[0])) continue;
      sums[kScoredRows] += 1;
      if (after.size() == 0) {
        sums[kNats] += kMostNats;
        continue;
      }
      const std::vector<double> got =
          output.scale == Scale::kLogits
              ? LogProbabilities(after[row], output.scale)
              : LogProbabilities(Unrounded(after[row], before[row]),
                                 output.scale);
      double nats = 0;
      for (size_t i = 0; i < wanted.size(); ++i) {
        const double probability = std::exp(wanted[i]);
        if (probability > 0) nats += probability * (wanted[i] - got[i]);
      }
      sums[kNats] += nats < kMostNats ? std::max(nats, 0.0) : kMostNats;
      if (tokens.empty() || (row + 1) % expected.shape()[1] == 0 ||
          sample.IsPadding(output.place, row + 1, before.size()) ||
          tokens[row + 1] < 0 || tokens[row + 1] >= wanted.size()) {
        continue;
      }
      const auto next = static_cast<size_t>(tokens[row + 1]);
      const double loss = wanted[next] - got[next];
      sums[kTokens] += 1;
      sums[kExtraLoss] += std::isfinite(loss) ? loss : kMostNats;
      sums[kFloatGain] += wanted[next] + std::log(wanted.size());
    }
    return sums;
  }

  std::vector<Figure> FiguresOf(const Tally& tally) const override {
    std::vector<Figure> figures = {
        {"kl",
         {},
         tally.SkewedRatio(kNats, kScoredRows, kMostNats),
         tally.Total(kScoredRows)}};
    // A model that does no better than chance is not one for the next token.
    if (tally.Total(kFloatGain) > 0 ||
        std::ranges::count(criteria().requirements, "perplexity_ratio",
                           &Requirement::metric) > 0) {
      static constexpr double kMostLoss = 50;
      const auto ratio = [](const Tally::Sums& sums) {
        return std::exp(std::min(sums[kExtraLoss] / sums[kTokens], kMostLoss));
      };
      figures.push_back({"perplexity_ratio",
                         {},
                         tally.Of(ratio, {0, std::exp(kMostLoss)}),
                         tally.Total(kTokens)});
    }
    return figures;
  }

  // One for each row of a language model's scores, or none.
  std::vector<float> Tokens(const Comparison& sample,
                            const Tensor& scores) const {
    const Task& task = criteria().task;
    if (task.kind != v1::TASK_LANGUAGE || !task.token_input ||
        scores.rank() != 3) {
      return {};
    }
    const Tensor& ids = sample.inputs[*task.token_input].tensor;
    if (ids.shape() != Shape{scores.shape()[0], scores.shape()[1]}) return {};
    return Rows(ids, std::nullopt).Column(0);
  }
};

}  // namespace

std::unique_ptr<Metric> MakeDivergence(const Criteria& criteria) {
  if (criteria.task.kind != v1::TASK_CLASSIFICATION &&
      criteria.task.kind != v1::TASK_LANGUAGE) {
    return nullptr;
  }
  return std::make_unique<Divergence>(criteria);
}

}  // namespace quantd
