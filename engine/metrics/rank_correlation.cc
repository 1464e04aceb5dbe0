// Spearman's correlation of the two models' scores, over all samples.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <numeric>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "engine/metrics/metric.h"
#include "engine/metrics/rows.h"

namespace quantd {
namespace {

constexpr size_t kMaxScores = 1 << 14;

struct ScorePair {
  float expected;
  float actual;
  size_t group;
};

// Less their mean. Equal scores share the mean of their ranks.
std::vector<double> Ranks(std::span<const ScorePair> pairs,
                          float ScorePair::* score) {
  std::vector<float> sorted(pairs.size());
  std::ranges::transform(pairs, sorted.begin(), score);
  std::ranges::sort(sorted);
  std::vector<double> ranks;
  ranks.reserve(pairs.size());
  for (const ScorePair& pair : pairs) {
    const auto equal = std::ranges::equal_range(sorted, pair.*score);
    ranks.push_back((equal.begin() - sorted.begin()) -
                    (sorted.end() - equal.end()));
  }
  return ranks;
}

// NaN if the float model's scores are all equal.
double Spearman(std::vector<ScorePair> pairs, std::optional<size_t> without) {
  std::erase_if(pairs,
                [&](const ScorePair& pair) { return pair.group == without; });
  const std::vector<double> before = Ranks(pairs, &ScorePair::expected);
  const std::vector<double> after = Ranks(pairs, &ScorePair::actual);
  const auto dot = [](const std::vector<double>& left,
                      const std::vector<double>& right) {
    return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
  };
  return dot(before, after) /
         std::sqrt(dot(before, before) * std::max(1.0, dot(after, after)));
}

class RankCorrelation : public Metric {
 public:
  explicit RankCorrelation(const Criteria& criteria) : criteria_(criteria) {}

  void Add(const Comparison& sample) override {
    for (const TaskOutput& output : criteria_.task.outputs) {
      if (!HasTensors(sample, output.place)) continue;
      const Rows before(sample.expected[output.place][0], std::nullopt);
      const Rows after(sample.actual[output.place][0], std::nullopt);
      for (int64_t i = 0; i < before.size(); ++i) {
        if (std::isnan(before[i][0]) ||
            sample.IsPadding(output.place, i, before.size())) {
          continue;
        }
        const bool is_valid = i < after.size() && !std::isnan(after[i][0]);
        Keep(output.place, {before[i][0], is_valid ? after[i][0] : 0,
                            sample.index % kSampleGroups});
      }
    }
  }

  void Merge(const Metric& other) override {
    for (const auto& [output, pairs] :
         static_cast<const RankCorrelation&>(other).pairs_) {
      for (const ScorePair& pair : pairs) Keep(output, pair);
    }
  }

  std::vector<Figure> Figures() const override {
    std::vector<Figure> figures;
    for (const auto& [output, pairs] : pairs_) {
      std::set<size_t> groups;
      for (const ScorePair& pair : pairs) groups.insert(pair.group);
      const Estimate estimate =
          Jackknife(std::vector(groups.begin(), groups.end()),
                    std::bind_front(Spearman, pairs), {-1, 1});
      if (std::isnan(estimate.value)) continue;
      figures.push_back({"rank_correlation", output, estimate,
                         static_cast<double>(pairs.size())});
    }
    return figures;
  }

 private:
  void Keep(size_t output, const ScorePair& pair) {
    if (pairs_[output].size() < kMaxScores) pairs_[output].push_back(pair);
  }

  const Criteria& criteria_;
  std::map<size_t, std::vector<ScorePair>> pairs_;  // By output.
};

}  // namespace

std::unique_ptr<Metric> MakeRankCorrelation(const Criteria& criteria) {
  if (criteria.task.kind != v1::TASK_RANKING) return nullptr;
  return std::make_unique<RankCorrelation>(criteria);
}

}  // namespace quantd
