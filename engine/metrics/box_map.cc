// Mean average precision, with the float model's detections as the truth.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/metrics/detections.h"
#include "engine/metrics/metric.h"

namespace quantd {
namespace {

// An object of the float model has at least this score. The other model may
// find it with a lower one, so that near ties at the threshold cost nothing.
constexpr float kTrueScore = 0.3F;
constexpr float kFoundScore = 0.15F;
// As in COCO: overlaps of 0.5, 0.55 ... 0.95, and recalls of 0, 0.01 ... 1.
constexpr int kOverlaps = 10;
constexpr int kRecalls = 101;

struct Guess {
  float score;
  uint16_t hits;  // A bit for each overlap at which it found an object.
  uint16_t group;
};

struct ClassRecord {
  std::vector<Guess> guesses;         // The best first, once sorted.
  std::map<size_t, int64_t> objects;  // By group.
};
using Records = std::map<int, ClassRecord>;

// NaN if there is no object. The guesses must be sorted.
double MeanAveragePrecision(const Records& records,
                            std::optional<size_t> without) {
  double sum = 0;
  int classes = 0;
  for (const auto& [label, record] : records) {
    int64_t objects = 0;
    for (const auto& [group, count] : record.objects) {
      objects += group == without ? 0 : count;
    }
    if (objects == 0) continue;
    ++classes;
    for (int overlap = 0; overlap < kOverlaps; ++overlap) {
      std::vector<double> precisions;  // At each hit.
      double guesses = 0;
      for (const Guess& guess : record.guesses) {
        if (guess.group == without) continue;
        ++guesses;
        if (((guess.hits >> overlap) & 1) != 0) {
          precisions.push_back((precisions.size() + 1) / guesses);
        }
      }
      for (size_t i = precisions.size(); i-- > 1;) {
        precisions[i - 1] = std::max(precisions[i - 1], precisions[i]);
      }
      for (int64_t percent = 0; percent < kRecalls; ++percent) {
        const int64_t hits =
            std::max<int64_t>(1, ((percent * objects) + 99) / 100);
        if (hits <= std::ssize(precisions)) sum += precisions[hits - 1];
      }
    }
  }
  return sum / classes / kOverlaps / kRecalls;
}

// For each guess, the object that it finds, or -1. The best chooses first.
std::vector<int> Assign(std::span<const Detection> objects,
                        std::span<const Detection> guesses,
                        double least_overlap) {
  std::vector<int> found;
  for (const Detection& guess : guesses) {
    int best = -1;
    double most = least_overlap;
    for (int i = 0; i < std::ssize(objects); ++i) {
      if (objects[i].label != guess.label) continue;
      const double overlap = Overlap(objects[i], guess);
      if (overlap < most || std::ranges::count(found, i) > 0) continue;
      best = i;
      most = overlap;
    }
    found.push_back(best);
  }
  return found;
}

void Draw(std::span<const Detection> detections, float least,
          v1::Drawing& drawing) {
  for (const auto& [corners, label, score] : detections) {
    if (score < least) continue;
    v1::Box& box = *drawing.add_boxes();
    box.set_left(corners[0]);
    box.set_top(corners[1]);
    box.set_right(corners[2]);
    box.set_bottom(corners[3]);
    box.set_label(label);
    box.set_score(score);
  }
}

class BoxMap : public Metric {
 public:
  explicit BoxMap(const Criteria& criteria)
      : criteria_(criteria), layout_(*criteria.task.detector) {}

  void Add(const Comparison& sample) override {
    auto truths = layout_.Decode(sample.expected, kFoundScore);
    auto others = layout_.Decode(sample.actual, kFoundScore);
    truths.resize(std::max(truths.size(), others.size()));
    others.resize(truths.size());
    for (size_t image = 0; image < truths.size(); ++image) {
      AddScoreErrors(sample.index, truths[image], others[image]);
      std::erase_if(truths[image], [](const Detection& object) {
        return object.score < kTrueScore;
      });
      const Records records =
          Record(sample.index, truths[image], others[image]);
      Merge(records);
      if (!criteria_.is_final || truths[image].empty()) continue;
      v1::WorstSample view;
      view.set_name(sample.name);
      view.set_value(MeanAveragePrecision(records, std::nullopt));
      Draw(truths[image], kTrueScore, *view.mutable_original());
      Draw(others[image], kTrueScore, *view.mutable_quantized());
      KeepWorst({&view, 1}, worst_);
    }
  }

  void Merge(const Metric& other) override {
    const auto& more = static_cast<const BoxMap&>(other);
    Merge(more.records_);
    score_errors_.Merge(more.score_errors_);
    KeepWorst(more.worst_, worst_);
  }

  std::vector<Figure> Figures() const override {
    Records sorted = records_;
    std::set<size_t> groups;
    double objects = 0;
    for (auto& [label, record] : sorted) {
      std::ranges::stable_sort(record.guesses, std::greater(), &Guess::score);
      for (const Guess& guess : record.guesses) groups.insert(guess.group);
      for (const auto& [group, count] : record.objects) {
        groups.insert(group);
        objects += count;
      }
    }
    if (objects == 0) return {};
    const Estimate map = Jackknife(
        std::vector(groups.begin(), groups.end()),
        std::bind_front(MeanAveragePrecision, std::cref(sorted)), {0, 1});
    std::vector<Figure> figures = {
        {"box_map", layout_.boxes.output,
         AtLeastAsWide(map,
                       [value = map.value, objects](double times) {
                         return ShareInterval(value, objects * times);
                       }),
         objects}};
    if (const double pairs = score_errors_.Total(1); pairs > 0) {
      figures.push_back({"score_error", layout_.scores.output,
                         score_errors_.SkewedRatio(0, 1, 1), pairs});
    }
    return figures;
  }

  absl::StatusOr<Finding> Conclude(v1::Report& report) const override {
    report.mutable_worst_samples()->Assign(worst_.begin(), worst_.end());
    return Finding();
  }

 private:
  // Average precision overlooks false objects that rank last, or are of a class
  // that is not there. Here each counts by how far its score must have risen,
  // and a lost one by how far it must have fallen.
  void AddScoreErrors(size_t sample, std::span<const Detection> objects,
                      std::span<const Detection> guesses) {
    const std::vector<int> found = Assign(objects, guesses, 0.5);
    for (size_t i = 0; i < found.size(); ++i) {
      const float before = found[i] < 0 ? kFoundScore : objects[found[i]].score;
      if (std::max(before, guesses[i].score) < kTrueScore) continue;
      score_errors_.Add(sample, {std::abs(guesses[i].score - before), 1});
    }
    for (int i = 0; i < std::ssize(objects); ++i) {
      if (objects[i].score < kTrueScore || std::ranges::count(found, i) > 0) {
        continue;
      }
      score_errors_.Add(sample, {objects[i].score - kFoundScore, 1});
    }
  }

  static Records Record(size_t sample, std::span<const Detection> objects,
                        std::span<const Detection> guesses) {
    const auto group = static_cast<uint16_t>(sample % kSampleGroups);
    std::vector<uint16_t> hits(guesses.size());
    for (int overlap = 0; overlap < kOverlaps; ++overlap) {
      const std::vector<int> found =
          Assign(objects, guesses, 0.5 + (0.05 * overlap));
      for (size_t i = 0; i < found.size(); ++i) {
        if (found[i] >= 0) hits[i] |= 1 << overlap;
      }
    }
    Records records;
    for (const Detection& object : objects) {
      ++records[object.label].objects[group];
    }
    for (size_t i = 0; i < guesses.size(); ++i) {
      records[guesses[i].label].guesses.push_back(
          {guesses[i].score, hits[i], group});
    }
    return records;
  }

  void Merge(const Records& more) {
    for (const auto& [label, record] : more) {
      ClassRecord& own = records_[label];
      own.guesses.insert(own.guesses.end(), record.guesses.begin(),
                         record.guesses.end());
      for (const auto& [group, count] : record.objects) {
        own.objects[group] += count;
      }
    }
  }

  const Criteria& criteria_;
  const DetectorLayout& layout_;
  Records records_;
  Tally score_errors_;  // Their sum, and their number.
  std::vector<v1::WorstSample> worst_;
};

}  // namespace

std::unique_ptr<Metric> MakeBoxMap(const Criteria& criteria) {
  if (!criteria.task.detector) return nullptr;
  return std::make_unique<BoxMap>(criteria);
}

}  // namespace quantd
