#include "engine/metrics/metric.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace quantd {
namespace {

// SQNR stays first: it lists the report's outputs.
constexpr std::array kMetrics = {
    MakeSqnr,       MakeTolerance,       MakeTop1,
    MakeDivergence, MakeBoxMap,          MakeMaskIou,
    MakeCosine,     MakeNeighbourRecall, MakeRankCorrelation,
    MakeMelDistance};

constexpr size_t kWorstSamples = 4;

}  // namespace

std::vector<std::shared_ptr<Metric>> MakeMetrics(const Criteria& criteria) {
  std::vector<std::shared_ptr<Metric>> metrics;
  for (const auto make : kMetrics) {
    if (auto metric = make(criteria)) metrics.push_back(std::move(metric));
  }
  return metrics;
}

void SummedMetric::Add(const Comparison& sample) {
  for (const TaskOutput& output : criteria_.task.outputs) {
    if (!HasTensors(sample, output.place) ||
        sample.expected[output.place][0].rank() <= output.axis.value_or(-1)) {
      continue;
    }
    tallies_[output.place].Add(sample.index, SumsOf(sample, output));
  }
}

void SummedMetric::Merge(const Metric& other) {
  for (const auto& [output, tally] :
       static_cast<const SummedMetric&>(other).tallies_) {
    tallies_[output].Merge(tally);
  }
}

std::vector<Figure> SummedMetric::Figures() const {
  std::vector<Figure> figures;
  for (const auto& [output, tally] : tallies_) {
    for (Figure& figure : FiguresOf(tally)) {
      figure.output = output;
      if (figure.items > 0) figures.push_back(std::move(figure));
    }
  }
  return figures;
}

void KeepWorst(std::span<const v1::WorstSample> more,
               std::vector<v1::WorstSample>& worst) {
  worst.insert(worst.end(), more.begin(), more.end());
  std::ranges::stable_sort(worst, {}, &v1::WorstSample::value);
  worst.resize(std::min(worst.size(), kWorstSamples));
}

}  // namespace quantd
