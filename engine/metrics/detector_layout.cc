// Tells a detector's layout from its outputs.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <optional>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

#include "engine/metrics/detections.h"
#include "engine/metrics/rows.h"

namespace quantd {
namespace {

using Columns = DetectorLayout::Columns;

// A box, a score, a class and the image's number.
constexpr int64_t kMaxListedColumns = 7;
// Fewer rows are no grid of anchors, nor a set of queries.
constexpr int64_t kMinDenseRows = 16;

// One output over all the samples, by column.
struct Table {
  Table(Columns place, std::span<const Outputs> samples) : place(place) {
    for (const Outputs& sample : samples) {
      const Rows rows = place.In(sample);
      counts.push_back(rows.size());
      if (columns.empty()) columns.resize(rows.width());
      if (rows.size() == 0) continue;
      if (rows.width() != width()) {
        columns.clear();
        return;
      }
      for (int64_t c = 0; c < width(); ++c) {
        const std::vector<float> column = rows.Column(c);
        columns[c].insert(columns[c].end(), column.begin(), column.end());
      }
    }
  }

  int64_t width() const { return std::ssize(columns); }
  size_t size() const { return columns.empty() ? 0 : columns[0].size(); }

  Columns Part(int64_t first, int64_t count) const {
    return {place.output, first, count, place.rows_come_last, place.is_list};
  }

  double ShareOfRows(const std::function<bool(size_t)>& holds) const {
    return 1.0 *
           std::ranges::count_if(std::views::iota(size_t{0}, size()), holds) /
           size();
  }

  // Whether each row of these columns sums to 1.
  bool AreProbabilities(int64_t first, int64_t count) const {
    const auto sums_to_one = [&](size_t row) {
      double sum = 0;
      for (int64_t c = first; c < first + count; ++c) sum += columns[c][row];
      return std::abs(sum - 1) < 0.01;
    };
    return ShareOfRows(sums_to_one) == 1;
  }

  // Whether four columns are a centre and a size. Nothing if they are no boxes.
  std::optional<bool> AreCentred(int64_t first) const {
    if (first + 4 > width() || size() == 0) return std::nullopt;
    const auto* box = &columns[first];
    constexpr double kNearlyAll = 0.98;
    // Rows that only fill up a list have one value throughout.
    const double filled = ShareOfRows([&](size_t i) {
      return box[2][i] != box[0][i] || box[3][i] != box[1][i];
    });
    const double inverted = ShareOfRows([&](size_t i) {
      return !(box[2][i] >= box[0][i] && box[3][i] >= box[1][i]);
    });
    if (filled == 0) return std::nullopt;
    if (inverted <= (1 - kNearlyAll) * filled) return false;
    if (ShareOfRows([&](size_t i) {
          return box[2][i] >= 0 && box[3][i] >= 0;
        }) >= kNearlyAll) {
      return true;
    }
    return std::nullopt;
  }

  Columns place;
  std::vector<std::vector<float>> columns;
  std::vector<int64_t> counts;  // Of each sample's rows.
};

// The ways to read an output as rows, the likelier first.
std::vector<Table> TablesOf(size_t output, std::span<const Outputs> samples) {
  if (samples[0][output].size() != 1) return {};
  const Shape& shape = samples[0][output][0].shape();
  std::vector<Table> tables;
  tables.emplace_back(Columns{output}, samples);
  if (shape.size() == 3) {
    const bool is_long = shape[2] > std::max(shape[1], kMaxListedColumns);
    tables.emplace(is_long ? tables.begin() : tables.end(),
                   Columns{.output = output, .rows_come_last = true}, samples);
  }
  if (shape.size() <= 2) {
    tables.emplace_back(Columns{.output = output, .is_list = true}, samples);
  }
  return tables;
}

// Finds out how the scores are scaled, and whether a class is the background.
void ReadScores(const Table& table, DetectorLayout& layout) {
  const auto scores = std::span(table.columns)
                          .subspan(layout.scores.first, layout.scores.count);

  const bool are_shares = std::ranges::all_of(scores, AreShares);
  if (!are_shares) layout.logits = DetectorLayout::Logits::kSigmoid;
  if (scores.size() < 2 ||
      (are_shares &&
       !table.AreProbabilities(layout.scores.first, layout.scores.count))) {
    return;
  }
  for (const size_t end : {size_t{0}, scores.size() - 1}) {
    const auto wins = [&](size_t row) {
      return scores[end][row] > 0 &&
             std::ranges::all_of(scores, [&](const std::vector<float>& other) {
               return other[row] <= scores[end][row];
             });
    };
    if (table.ShareOfRows(wins) <= 0.5) continue;
    layout.background = end;
    if (!are_shares) layout.logits = DetectorLayout::Logits::kSoftmax;
  }
}

// Objects that the graph has selected: a box, a score and a class, in any
// order.
std::optional<DetectorLayout> FromList(const Table& table) {
  for (int64_t first = 0;
       first + 4 <= table.width() && table.width() <= kMaxListedColumns;
       ++first) {
    if (table.AreCentred(first) != false) continue;
    DetectorLayout layout{table.Part(first, 4)};
    int scores = 0;
    for (int64_t c = 0; c < table.width(); ++c) {
      if (c >= first && c < first + 4) continue;
      if (AreWhole(table.columns[c])) {
        // The image's number is whole too, but stays 0.
        if (!layout.labels || std::ranges::max(table.columns[c]) > 0) {
          layout.labels = table.Part(c, 1);
        }
      } else {
        scores += AreShares(table.columns[c]) ? 1 : 2;
        layout.scores = table.Part(c, 1);
      }
    }
    if (scores == 1) return layout;
  }
  return std::nullopt;
}

// As YOLO has them: a box, and then the scores.
std::optional<DetectorLayout> FromOneTable(const Table& table) {
  if (auto layout = FromList(table)) return layout;
  const std::optional<bool> is_centred = table.AreCentred(0);
  int64_t end = 4;
  while (end < table.width() && AreShares(table.columns[end])) ++end;
  if (!is_centred || end == 4) return std::nullopt;
  DetectorLayout layout{.boxes = table.Part(0, 4),
                        .scores = table.Part(4, end - 4),
                        .is_centred = *is_centred,
                        .has_other_columns = end < table.width()};
  ReadScores(table, layout);
  // Scores that hold only if there is an object stay high where there is none.
  layout.has_objectness =
      !layout.background && table.ShareOfRows([&](size_t row) {
        return std::ranges::any_of(std::span(table.columns).subspan(5, end - 5),
                                   [&](const std::vector<float>& column) {
                                     return column[row] > 0.05;
                                   });
      }) > 0.5;
  return layout;
}

// Gives a layout the scores, or the labels, that other outputs have for its
// boxes. Returns whether there were scores.
bool AddOtherOutputs(const Table& boxes, std::span<const Table> tables,
                     std::span<const OutputLayout> layouts, bool has_scores,
                     DetectorLayout& layout) {
  const Table* best = nullptr;
  const auto merit = [&](const Table& table) {
    return std::pair(Mentions(layouts[table.place.output].name,
                              {"class", "conf", "logit", "score"}),
                     std::ranges::all_of(table.columns, AreShares));
  };
  for (const Table& table : tables) {
    if (table.place.output == boxes.place.output ||
        table.counts != boxes.counts || table.width() == 0) {
      continue;
    }
    if (table.width() == 1 && AreWhole(table.columns[0])) {
      if (!layout.labels) layout.labels = table.Part(0, 1);
    } else if (!best || merit(table) > merit(*best)) {
      best = &table;
    }
  }
  if (has_scores || !best) return has_scores;
  layout.scores = best->Part(0, best->width());
  ReadScores(*best, layout);
  return true;
}

}  // namespace

std::optional<DetectorLayout> DetectorLayout::Find(
    std::span<const OutputLayout> layouts, std::span<const size_t> candidates,
    std::span<const Outputs> samples, bool is_detector) {
  std::vector<Table> tables;
  for (const size_t output : candidates) {
    const std::vector<Tensor>& tensors = samples[0][output];
    // Maps of features are not yet boxes.
    if (tensors.size() != 1 || tensors[0].rank() > 4 ||
        (tensors[0].rank() == 4 && tensors[0].shape()[2] != 1)) {
      continue;
    }
    std::ranges::move(TablesOf(output, samples), std::back_inserter(tables));
  }
  std::ranges::stable_partition(tables, [&](const Table& table) {
    return Mentions(layouts[table.place.output].name, {"box"});
  });
  for (const Table& table : tables) {
    if (table.size() == 0 || table.width() < 4) continue;
    const OutputLayout& output = layouts[table.place.output];
    const bool has_many =
        output.is_ordered || (samples[0][table.place.output][0].rank() > 2 &&
                              std::ranges::max(table.counts) >= kMinDenseRows);
    if (!is_detector && !has_many) continue;
    std::optional<DetectorLayout> layout = FromOneTable(table);
    const bool has_scores = layout.has_value();
    if (const auto is_centred = table.AreCentred(0);
        is_centred && table.width() == 4 && !table.AreProbabilities(0, 4)) {
      layout = {.boxes = table.Part(0, 4), .is_centred = *is_centred};
    }
    // Any table of probabilities would pass for boxes between 0 and 1.
    if (!layout || (has_scores && !is_detector && output.parts.sizes.empty() &&
                    std::ranges::all_of(table.columns, AreShares))) {
      continue;
    }
    if (AddOtherOutputs(table, tables, layouts, has_scores, *layout)) {
      return layout;
    }
  }
  return std::nullopt;
}

}  // namespace quantd
