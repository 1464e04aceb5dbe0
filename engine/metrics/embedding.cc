// Whether vectors keep their direction, and their nearest neighbours.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "Eigen/Core"
#include "engine/metrics/metric.h"
#include "engine/metrics/rows.h"

namespace quantd {
namespace {

// Neighbours are sought among the first so many vectors.
constexpr size_t kMaxVectors = 512;
constexpr size_t kMaxNeighbours = 10;

using Vector = std::vector<double>;

// 0 if it is not defined.
double CosineOf(std::span<const float> one, std::span<const float> other) {
  if (one.size() != other.size()) return 0;
  if (std::ranges::equal(one, other)) return 1;
  const auto dot = [](std::span<const float> left,
                      std::span<const float> right) {
    return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
  };
  const double cosine =
      dot(one, other) / std::sqrt(dot(one, one) * dot(other, other));
  return std::isfinite(cosine) ? std::clamp(cosine, -1.0, 1.0) : 0;
}

// One for each token or item. A pooled map of features is one vector.
Rows VectorsIn(const Tensor& tensor) {
  if (tensor.rank() <= 3 || tensor.size() == 0) {
    return Rows::AlongLastAxis(tensor);
  }
  return Rows::AlongLastAxis(
      tensor.Reshaped({tensor.shape()[0], tensor.size() / tensor.shape()[0]}));
}

class Cosine : public SummedMetric {
 public:
  using SummedMetric::SummedMetric;

 private:
  Tally::Sums SumsOf(const Comparison& sample,
                     const TaskOutput& output) override {
    const Rows before = VectorsIn(sample.expected[output.place][0]);
    const Rows after = VectorsIn(sample.actual[output.place][0]);
    Tally::Sums sums(2);
    for (int64_t row = 0; row < before.size(); ++row) {
      if (sample.IsPadding(output.place, row, before.size()) ||
          std::ranges::any_of(before[row],
                              [](float x) { return std::isnan(x); })) {
        continue;
      }
      sums[0] += row < after.size() ? CosineOf(before[row], after[row]) : 0;
      sums[1] += 1;
    }
    return sums;
  }

  std::vector<Figure> FiguresOf(const Tally& tally) const override {
    return {{"cosine", {}, tally.Ratio(0, 1, {-1, 1}), tally.Total(1)}};
  }
};

// Vectors of length 1, as rows. One that has no direction becomes 0.
Eigen::MatrixXd Directions(std::span<const Vector> vectors, size_t width) {
  Eigen::MatrixXd rows = Eigen::MatrixXd::Zero(vectors.size(), width);
  for (size_t i = 0; i < vectors.size(); ++i) {
    const Eigen::Map<const Eigen::VectorXd> vector(vectors[i].data(),
                                                   vectors[i].size());
    if (vectors[i].size() == width && vector.allFinite()) {
      rows.row(i) = vector.normalized();
    }
  }
  return rows;
}

// The `count` others that are the most like one vector, by a table of cosines.
std::vector<int64_t> Nearest(const Eigen::MatrixXd& cosines, int64_t of,
                             int64_t count) {
  std::vector<int64_t> others(cosines.rows());
  std::iota(others.begin(), others.end(), 0);
  std::erase(others, of);
  std::ranges::partial_sort(
      others, others.begin() + count, {},
      [&](int64_t other) { return std::pair(-cosines(other, of), other); });
  others.resize(count);
  return others;
}

// The share of the true neighbours that a search by other cosines finds.
Estimate Recall(const Eigen::MatrixXd& truth, const Eigen::MatrixXd& cosines,
                int64_t count) {
  constexpr double kRounding = 1e-12;
  Tally tally;
  for (int64_t i = 0; i < truth.cols(); ++i) {
    // One that was as near as the last of them will do as well.
    const double least = truth(Nearest(truth, i, count).back(), i) - kRounding;
    const auto kept = std::ranges::count_if(
        Nearest(cosines, i, count),
        [&](int64_t found) { return truth(found, i) >= least; });
    tally.Add(i, {static_cast<double>(kept), static_cast<double>(count)});
  }
  return tally.Share(0, 1);
}

class NeighbourRecall : public Metric {
 public:
  explicit NeighbourRecall(const Criteria& criteria) : criteria_(criteria) {}

  void Add(const Comparison& sample) override {
    for (const TaskOutput& output : criteria_.task.outputs) {
      if (!HasTensors(sample, output.place)) continue;
      auto& [before, after] = vectors_[output.place];
      Pool(sample, output.place, sample.expected[output.place][0], before);
      Pool(sample, output.place, sample.actual[output.place][0], after);
      after.resize(before.size());
    }
  }

  void Merge(const Metric& other) override {
    for (const auto& [output, more] :
         static_cast<const NeighbourRecall&>(other).vectors_) {
      auto& [before, after] = vectors_[output];
      for (size_t i = 0; i < more.first.size() && before.size() < kMaxVectors;
           ++i) {
        before.push_back(more.first[i]);
        after.push_back(more.second[i]);
      }
    }
  }

  std::vector<Figure> Figures() const override {
    std::vector<Figure> figures;
    for (const auto& [output, both] : vectors_) {
      const size_t count = both.first.size();
      const size_t nearest = std::min(kMaxNeighbours, count / 4);
      if (nearest == 0) continue;
      const size_t width = both.first[0].size();
      const Eigen::MatrixXd before = Directions(both.first, width);
      const Eigen::MatrixXd after = Directions(both.second, width);
      const Eigen::MatrixXd truth = before * before.transpose();
      // A user may build the index anew, or keep that of the float model.
      const Estimate rebuilt =
          Recall(truth, after * after.transpose(), nearest);
      const Estimate kept = Recall(truth, before * after.transpose(), nearest);
      figures.push_back({"neighbour_recall", output,
                         kept.value < rebuilt.value ? kept : rebuilt,
                         static_cast<double>(count)});
    }
    return figures;
  }

 private:
  // Adds a vector for each item of the batch: the sum of its tokens'.
  static void Pool(const Comparison& sample, size_t output,
                   const Tensor& tensor, std::vector<Vector>& vectors) {
    const Rows rows = VectorsIn(tensor);
    for (int64_t row = 0; row < rows.size(); ++row) {
      if (tensor.rank() != 3 || row % tensor.shape()[1] == 0) {
        if (vectors.size() == kMaxVectors) return;
        vectors.emplace_back(rows.width());
      }
      if (sample.IsPadding(output, row, rows.size())) continue;
      std::ranges::transform(vectors.back(), rows[row], vectors.back().begin(),
                             std::plus());
    }
  }

  const Criteria& criteria_;
  // By output: the float model's, and the other's.
  std::map<size_t, std::pair<std::vector<Vector>, std::vector<Vector>>>
      vectors_;
};

}  // namespace

std::unique_ptr<Metric> MakeCosine(const Criteria& criteria) {
  if (criteria.task.kind != v1::TASK_EMBEDDING) return nullptr;
  return std::make_unique<Cosine>(criteria);
}

std::unique_ptr<Metric> MakeNeighbourRecall(const Criteria& criteria) {
  if (criteria.task.kind != v1::TASK_EMBEDDING) return nullptr;
  return std::make_unique<NeighbourRecall>(criteria);
}

}  // namespace quantd
