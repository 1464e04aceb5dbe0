#include "engine/metrics/task.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "engine/base/invalid.h"
#include "engine/graph/graph_index.h"
#include "engine/graph/operators.h"
#include "engine/metrics/difference.h"

namespace quantd {
namespace {

// How sure the graph, the name and the values make it that an output is so.
enum class Evidence { kNone, kWeak, kStrong };

constexpr int64_t kMinVocabulary = 256;
constexpr int64_t kMinWaveformLength = 1024;
constexpr int64_t kMinMaskSide = 8;

// One output over the examples.
class Observed {
 public:
  Observed(const GraphIndex& index, const OutputLayout& layout, size_t place,
           std::span<const Example> examples)
      : index_(index), layout_(layout), place_(place), examples_(examples) {}

  const Tensor& tensor() const { return examples_[0].outputs[place_][0]; }
  const Shape& shape() const { return tensor().shape(); }
  bool is_float() const { return IsFloat(tensor().type()); }
  bool has_labels() const { return !examples_[0].labels.empty(); }
  std::optional<int> ClassAxis() const {
    return IsMeasurement(tensor().type()) ? layout_.class_axis.In(shape())
                                          : std::nullopt;
  }

  bool Mentions(std::initializer_list<std::string_view> words) const {
    return quantd::Mentions(layout_.name, words);
  }

  // Whether one of the operators makes it, but for changes of shape and type.
  bool ComesFrom(std::string_view operators) const {
    const OperatorSet passing(
        "Cast Flatten Identity Reshape Resize Squeeze Transpose Unsqueeze");
    const Node* node = index_.Producer(layout_.name);
    while (node && passing.Has(*node)) node = index_.Producer(node->inputs[0]);
    return node && OperatorSet(operators).Has(*node);
  }

  // The axes after the first that have more than one index.
  int64_t CountLongAxes() const {
    return std::ranges::count_if(
        std::span(shape()).subspan(shape().size() > 1 ? 1 : 0),
        [](int64_t size) { return size > 1; });
  }

  // The integer input of shape [batch, length] that holds token ids.
  std::optional<size_t> TokenInput() const {
    std::optional<size_t> found;
    const std::vector<Port>& inputs = index_.model().graph.inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Tensor& input = examples_[0].inputs[i].tensor;
      if (!IsMeasurement(input.type()) && IsInteger(input.type()) &&
          input.rank() == 2 &&
          !quantd::Mentions(inputs[i].name, {"mask", "position", "type"}) &&
          (!found || quantd::Mentions(inputs[i].name, {"decoder"}))) {
        found = i;
      }
    }
    return found;
  }

  bool HasRowForEachToken() const {
    const std::optional<size_t> input = TokenInput();
    return input && shape().size() == 3 &&
           shape()[1] == examples_[0].inputs[*input].tensor.shape()[1];
  }

  // Whether some table of embeddings has a row for each of its last axis.
  bool SpansVocabulary() const {
    return std::ranges::any_of(index_.Nodes(), [&](const Node* node) {
      const Tensor* table = index_.Constant(node->Input(0));
      return node->Is("Gather") && table && table->rank() == 2 &&
             table->shape()[0] == shape().back() &&
             table->shape()[0] > table->shape()[1];
    });
  }

  std::vector<Rows> RowsAlong(std::optional<int> axis) const {
    std::vector<Rows> rows;
    for (const Example& example : examples_) {
      rows.emplace_back(example.outputs[place_][0], axis);
    }
    return rows;
  }

  double MeanOfRows(
      std::optional<int> axis,
      const std::function<double(std::span<const float>)>& figure) const {
    constexpr int64_t kEnoughRows = 256;
    double sum = 0;
    double count = 0;
    for (const Rows& rows : RowsAlong(axis)) {
      for (int64_t row = 0; row < rows.size();
           row += 1 + (rows.size() / kEnoughRows)) {
        const double value = figure(rows[row]);
        if (std::isnan(value)) continue;
        sum += value;
        ++count;
      }
    }
    return sum / count;
  }

  // Whether the largest score of a row stands out far more than in noise, as a
  // trained classifier's does.
  bool HasWinners() const {
    // Features after an activation have such peaks too.
    if (!ComesFrom("Add Conv ConvTranspose Gemm MatMul")) return false;
    const double lead = MeanOfRows(ClassAxis(), [](std::span<const float> row) {
      const auto count = static_cast<double>(row.size());
      const double mean = std::reduce(row.begin(), row.end(), 0.0) / count;
      double squares = 0;
      for (const float score : row) squares += (score - mean) * (score - mean);
      const double top = std::ranges::max(row) - mean;
      // Logits that are close together tell nothing apart.
      return top < std::log(count) ? 0 : top / std::sqrt(squares / count);
    });
    const auto classes = static_cast<double>(shape()[*ClassAxis()]);
    return classes >= 5 && lead > std::sqrt(2 * std::log(classes)) * 0.95;
  }

  TaskOutput Along(std::optional<int> axis) const {
    const std::vector<Rows> samples = RowsAlong(axis);
    const bool has_answers =
        !axis && std::ranges::all_of(samples, [](const Rows& rows) {
          return AreWhole(rows.values());
        });
    return {place_, axis,
            has_answers ? Scale::kClassNumbers : ScaleOf(samples)};
  }

 private:
  const GraphIndex& index_;
  const OutputLayout& layout_;
  size_t place_;
  std::span<const Example> examples_;
};

// Each of these gives nothing if the output cannot be read so at all.
using Reading = std::optional<Evidence>;

Evidence StrongIf(bool holds) {
  return holds ? Evidence::kStrong : Evidence::kNone;
}
Evidence WeakIf(bool holds) {
  return holds ? Evidence::kWeak : Evidence::kNone;
}

Reading AsLanguage(const Observed& output) {
  if (!output.is_float() || output.shape().size() < 2 ||
      output.shape().back() < 2) {
    return std::nullopt;
  }
  return StrongIf(
      output.TokenInput() && output.shape().size() == 3 &&
      output.shape().back() >= kMinVocabulary &&
      (output.Mentions({"logit"}) ||
       (output.SpansVocabulary() && !output.Mentions({"embed", "hidden"}))));
}

Reading AsAudio(const Observed& output) {
  if (!IsMeasurement(output.tensor().type()) || output.shape().empty()) {
    return std::nullopt;
  }
  if (output.shape().back() < kMinWaveformLength ||
      output.tensor().size() > 2 * output.shape()[0] * output.shape().back() ||
      output.Mentions({"embed", "feature", "logit", "mask", "prob", "score"})) {
    return Evidence::kNone;
  }
  // A vocoder ends so.
  if (!output.Mentions({"audio", "speech", "wav"}) &&
      !output.ComesFrom("ConvTranspose Tanh")) {
    return Evidence::kNone;
  }
  // Neighbouring values of sound are close, unlike features.
  const double smoothness = output.MeanOfRows(
      output.tensor().rank() - 1, [](std::span<const float> row) {
        return std::inner_product(row.begin() + 1, row.end(), row.begin(),
                                  0.0) /
               std::inner_product(row.begin(), row.end(), row.begin(), 1e-30);
      });
  return smoothness > 0.5 ? Evidence::kStrong
                          : WeakIf(output.Mentions({"audio", "speech", "wav"}));
}

Reading AsSegmentation(const Observed& output) {
  const Shape& shape = output.shape();
  if (shape.size() < 2 || output.tensor().type() == DType::kString) {
    return std::nullopt;
  }
  const bool has_classes = output.ClassAxis().has_value();
  if (shape.size() < 3 ||
      std::ranges::count_if(std::span(shape).subspan(1),
                            [](int64_t size) { return size >= kMinMaskSide; }) <
          2 ||
      (has_classes && shape.size() < 4) || output.TokenInput()) {
    return Evidence::kNone;
  }
  if (output.ComesFrom("ArgMax") ||
      (has_classes && output.ComesFrom("LogSoftmax Softmax"))) {
    return Evidence::kStrong;
  }
  // Short integers may be shades of grey.
  if (!output.is_float() && IsMeasurement(output.tensor().type())) {
    return Evidence::kNone;
  }
  // A matte, a depth map or a picture ends in a sigmoid too.
  const bool is_binary =
      !has_classes && output.ComesFrom("Sigmoid") &&
      output.MeanOfRows(std::nullopt, [](std::span<const float> pixel) {
        return pixel[0] < 0.1 || pixel[0] > 0.9 ? 1 : 0;
      }) > 0.9;
  return WeakIf(
      is_binary || output.Mentions({"mask", "seg"}) ||
      (has_classes && (output.Mentions({"logit"}) || output.HasWinners())));
}

Reading AsEmbedding(const Observed& output) {
  if (!output.is_float() || output.shape().empty() ||
      output.CountLongAxes() == 0) {
    return std::nullopt;
  }
  if (output.shape().size() > 3) return Evidence::kNone;
  const double length_error = output.MeanOfRows(
      output.tensor().rank() - 1, [](std::span<const float> row) {
        return std::abs(
            std::inner_product(row.begin(), row.end(), row.begin(), 0.0) - 1);
      });
  if ((output.Mentions({"embed"}) && output.CountLongAxes() == 1) ||
      length_error < 1e-2) {
    return Evidence::kStrong;
  }
  // A later layer may read these, and then their lengths matter too.
  return WeakIf(
      output.Mentions({"embed", "feature", "last_hidden_state", "pooler"}));
}

Reading AsClassification(const Observed& output) {
  if (!output.ClassAxis()) {
    // Answers as they stand, or one score for two classes.
    if (output.is_float() && output.CountLongAxes() > 0) return std::nullopt;
    return WeakIf(output.ComesFrom("ArgMax"));
  }
  if (output.CountLongAxes() > 1 && !output.HasRowForEachToken()) {
    return Evidence::kNone;
  }
  if (output.ComesFrom("LogSoftmax Softmax")) return Evidence::kStrong;
  // Logits may each go through a sigmoid, and then their level matters too.
  return WeakIf(output.has_labels() ||
                output.Mentions({"class", "logit", "prob"}) ||
                output.HasWinners());
}

Reading AsRanking(const Observed& output) {
  if (!output.is_float()) return std::nullopt;
  // The score of a regression looks the same.
  return WeakIf(output.CountLongAxes() == 0 && output.TokenInput() &&
                output.Mentions({"logit", "score"}));
}

struct Reader {
  v1::Task task;
  Reading (*read)(const Observed&);
  std::string_view holds;  // What such an output has, for people.
};

// The first that has evidence wins.
constexpr auto kReaders = std::to_array<Reader>({
    {v1::TASK_LANGUAGE, AsLanguage, "a score for each token of a vocabulary"},
    {v1::TASK_AUDIO, AsAudio, "a waveform"},
    {v1::TASK_SEGMENTATION, AsSegmentation, "a class for each pixel"},
    {v1::TASK_CLASSIFICATION, AsClassification, "class scores"},
    {v1::TASK_EMBEDDING, AsEmbedding, "vectors of features"},
    {v1::TASK_RANKING, AsRanking, "one score for each item"},
});

TaskOutput Describe(v1::Task task, const Observed& output) {
  std::optional<int> axis = output.ClassAxis();
  const int rank = output.tensor().rank();
  if (task == v1::TASK_LANGUAGE) axis = rank - 1;
  if (task == v1::TASK_SEGMENTATION) {
    if (!output.is_float() || rank < 4) {
      axis = std::nullopt;
    } else if (!axis && output.CountLongAxes() == rank - 1) {
      axis = output.shape().back() < output.shape()[1] ? rank - 1 : 1;
    }
  }
  return output.Along(axis);
}

// Scores that are nearly even have a small divergence from any others like
// them, so the bound shrinks with their distance from even.
double MostKl(const Observed& observed, const TaskOutput& output, double most) {
  if (!observed.is_float()) return most;
  const double distance =
      observed.MeanOfRows(output.axis, [&](std::span<const float> row) {
        const std::vector<double> logs = LogProbabilities(row, output.scale);
        const double even =
            std::log(output.scale == Scale::kIndependent ? 2 : logs.size());
        double sum = 0;
        for (const double log : logs) {
          if (std::isfinite(log)) sum += std::exp(log) * (log + even);
        }
        return sum;
      });
  if (!(distance < 1)) return most;
  // A power of two, so that the bound seldom moves with the samples.
  return most *
         std::exp2(std::max(std::round(std::log2(distance + 1e-9)), -20.0));
}

// docs/reference/report.md says what these allow.
std::vector<Requirement> DefaultsFor(v1::Task task) {
  switch (task) {
    case v1::TASK_CLASSIFICATION:
      return {{"kl", false, 0.15}};
    case v1::TASK_DETECTION:
      return {{"box_map", true, 0.7}, {"score_error", false, 0.15}};
    case v1::TASK_SEGMENTATION:
      return {{"mask_iou", true, 0.8}};
    case v1::TASK_EMBEDDING:
      return {{"cosine", true, 0.95}, {"neighbour_recall", true, 0.7}};
    case v1::TASK_RANKING:
      return {{"rank_correlation", true, 0.9}};
    case v1::TASK_LANGUAGE:
      return {{"kl", false, 0.3}};
    default:
      return {{"mel_distance", false, 4}, {"duration_error", false, 0.2}};
  }
}

class Finder {
 public:
  Finder(const Model& model, std::span<const OutputLayout> layouts,
         std::span<const Example> examples, std::vector<size_t> candidates)
      : index_(model),
        layouts_(layouts),
        examples_(examples),
        candidates_(std::move(candidates)) {}

  // `is_named` says that the user has vouched for the task.
  std::optional<Task> Detection(bool is_named) const {
    std::vector<Outputs> samples;
    for (const Example& example : examples_) samples.push_back(example.outputs);
    const auto layout =
        DetectorLayout::Find(layouts_, candidates_, samples, is_named);
    if (!layout) return std::nullopt;
    Task task{.kind = v1::TASK_DETECTION,
              .reason = absl::StrCat(
                  "'", layouts_[layout->boxes.output].name, "' has boxes and '",
                  layouts_[layout->scores.output].name, "' their scores"),
              .is_doubtful = layout->has_other_columns,
              .defaults = DefaultsFor(v1::TASK_DETECTION),
              .detector = layout};
    for (const size_t place : candidates_) {
      if (place == layout->boxes.output || place == layout->scores.output ||
          (layout->labels && place == layout->labels->output)) {
        task.outputs.push_back({place});
      }
    }
    return task;
  }

  // Takes the outputs with evidence. If `is_named` and none has any, it takes
  // the first that can be read so; and all of them if they are `chosen`.
  std::optional<Task> Read(const Reader& reader, bool is_named,
                           bool chosen) const {
    std::vector<size_t> evident;
    std::vector<size_t> readable;
    bool is_weak = false;
    for (const size_t place : candidates_) {
      if (!std::ranges::all_of(examples_, [&](const Example& example) {
            return example.outputs[place].size() == 1 &&
                   example.outputs[place][0].size() > 0 &&
                   example.outputs[place][0].rank() ==
                       examples_[0].outputs[place][0].rank();
          })) {
        continue;
      }
      const Reading reading = reader.read(Observe(place));
      if (!reading || (layouts_[place].is_ordered && !is_named)) continue;
      if (chosen || readable.empty()) readable.push_back(place);
      if (reading == Evidence::kNone) continue;
      evident.push_back(place);
      is_weak |= reading == Evidence::kWeak;
    }
    const std::vector<size_t>& places =
        is_named && (chosen || evident.empty()) ? readable : evident;
    if (places.empty()) return std::nullopt;
    Task task{.kind = reader.task,
              .reason = absl::StrCat("'", layouts_[places[0]].name, "' has ",
                                     reader.holds),
              .is_doubtful = is_weak && !is_named,
              .defaults = DefaultsFor(reader.task),
              .token_input = Observe(places[0]).TokenInput()};
    const double most_kl = task.defaults[0].bound;
    for (const size_t place : places) {
      const Observed output = Observe(place);
      task.outputs.push_back(Describe(reader.task, output));
      if (Requirement& first = task.defaults[0]; first.metric == "kl") {
        first.bound =
            std::min(first.bound, MostKl(output, task.outputs.back(), most_kl));
      }
    }
    return task;
  }

 private:
  Observed Observe(size_t place) const {
    return {index_, layouts_[place], place, examples_};
  }

  const GraphIndex index_;
  std::span<const OutputLayout> layouts_;
  std::span<const Example> examples_;
  std::vector<size_t> candidates_;
};

absl::StatusOr<std::vector<size_t>> Candidates(
    std::span<const OutputLayout> layouts, const v1::Options& options) {
  std::vector<size_t> places;
  for (const std::string& name : options.task_outputs().values()) {
    const auto found = std::ranges::find(layouts, name, &OutputLayout::name);
    if (found == layouts.end()) {
      return Invalid("option task_outputs names '", name,
                     "', but the model has no such output");
    }
    places.push_back(found - layouts.begin());
  }
  for (size_t i = 0; i < layouts.size(); ++i) {
    if (options.task_outputs().values().empty() && !layouts[i].is_state) {
      places.push_back(i);
    }
  }
  return places;
}

}  // namespace

absl::StatusOr<Task> FindTask(const Model& model,
                              std::span<const OutputLayout> layouts,
                              std::span<const Example> examples,
                              const v1::Options& options) {
  ASSIGN_OR_RETURN(std::vector<size_t> candidates,
                   Candidates(layouts, options));
  const v1::Task named = options.task();
  if (named == v1::TASK_TENSOR) {
    return Task{.reason = "the option task says so"};
  }
  const Finder finder(model, layouts, examples, std::move(candidates));
  const bool is_named = named != v1::TASK_UNSPECIFIED && named != v1::TASK_AUTO;
  const bool chosen = !options.task_outputs().values().empty();
  std::optional<Task> task;
  if (!is_named || named == v1::TASK_DETECTION) {
    task = finder.Detection(is_named);
  }
  for (const Reader& reader : kReaders) {
    if (!task && (!is_named || named == reader.task)) {
      task = finder.Read(reader, is_named, chosen);
    }
  }
  if (task) {
    for (Requirement& requirement : task->defaults) {
      requirement.is_default = true;
    }
    return *task;
  }
  if (!is_named) {
    return Task{.reason = "no output looks like that of a known task"};
  }
  const auto reader = std::ranges::find(kReaders, named, &Reader::task);
  return Invalid("option task is ", TaskWord(named), ", but no output has ",
                 reader == kReaders.end()
                     ? "decoded boxes, as four corners or a centre and a size, "
                       "with scores for them"
                     : reader->holds,
                 ". Name the outputs with task_outputs, or set task tensor");
}

}  // namespace quantd
