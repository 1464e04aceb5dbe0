#include "engine/language/judge.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "engine/graph/tensor_cast.h"
#include "engine/language/read_windows.h"
#include "engine/language/runnable.h"
#include "engine/measure/latency.h"

namespace quantd {
namespace {

// The tokens at the end of a decoder's window that go through the cache.
constexpr int64_t kCachedSteps = 16;
// A window is cut short so that its scores take no more floats than this.
constexpr int64_t kMostScores = 1 << 26;
constexpr int64_t kTimedLength = 64;
constexpr size_t kContinuations = 3;
constexpr int64_t kPromptLength = 24;
constexpr int64_t kContinuedLength = 24;

Window CutTo(Window window, int64_t length) {
  window.tokens.resize(std::min(std::ssize(window.tokens), length));
  return window;
}

void Spell(std::span<const int64_t> tokens, const Vocabulary& vocabulary,
           v1::Passage& passage) {
  passage.mutable_tokens()->Assign(tokens.begin(), tokens.end());
  passage.set_text(vocabulary.TextOf(tokens));
}

}  // namespace

// Beside the quantized model's session, each run of a large one takes most of a
// GiB.
Judge::Judge(const Layout& layout, const DeliveredParts& delivered,
             const SampleRunner& runner)
    : layout_(layout),
      delivered_(delivered),
      runner_(layout.IsLarge() ? 1 : runner.threads(),
              std::bind_front(&SampleRunner::Report, &runner)) {}

absl::StatusOr<double> Judge::ShortfallDb(std::span<const Window> windows,
                                          size_t others,
                                          const v1::Options& options) const {
  ASSIGN_OR_RETURN(const Pair pair, Load(layout_.routes[0]));
  ASSIGN_OR_RETURN(
      const Criteria criteria,
      CriteriaFor(pair, windows[0], /*are_random=*/false, options));
  ASSIGN_OR_RETURN(const Scores scores, Score(pair, windows, criteria));
  return scores.ShortfallDb(others, /*with_defaults=*/true);
}

absl::Status Judge::Conclude(std::span<const Window> windows,
                             const Vocabulary& vocabulary,
                             v1::Report& report) const {
  const v1::Report blank = report;
  const v1::Sizes& sizes = blank.sizes();
  std::vector<Figure> costs = {
      {"size_ratio",
       {},
       Exactly(1.0 * sizes.quantized_bytes() / sizes.float_bytes())}};
  for (const Route& route : layout_.routes) {
    const bool is_usual = &route == layout_.routes.data();
    ASSIGN_OR_RETURN(const Pair pair, Load(route));
    ASSIGN_OR_RETURN(Criteria criteria,
                     CriteriaFor(pair, windows[0],
                                 blank.samples().evaluation_source() ==
                                     v1::EVALUATION_SOURCE_RANDOM,
                                 blank.options()));
    criteria.is_final = true;
    ASSIGN_OR_RETURN(const Scores scores, Score(pair, windows, criteria));
    if (is_usual) {
      RETURN_IF_ERROR(AddLatency(pair, windows[0], costs, report));
      RETURN_IF_ERROR(AddContinuations(pair, windows, vocabulary, report));
    }
    v1::Report other = blank;
    RETURN_IF_ERROR(scores.Conclude(costs, is_usual ? report : other));
    if (!is_usual && !other.verdict().passed()) {
      *report.mutable_verdict() = other.verdict();
      report.mutable_verdict()->set_summary(absl::StrCat(
          "With ", layout_.parts[route.later.value_or(route.first)].name(),
          ": ", other.verdict().summary()));
    }
    if (!report.verdict().passed()) break;
  }
  return absl::OkStatus();
}

absl::StatusOr<Judge::Pair> Judge::Load(const Route& route) const {
  ASSIGN_OR_RETURN(Generator original, Generator::LoadOriginal(layout_, route));
  const auto load = [&](size_t place) -> absl::StatusOr<StockModel> {
    auto [files, outline] = delivered_.parts[place];
    if (HasCacheHints(outline)) {
      ASSIGN_OR_RETURN(files, WithoutCacheHints(files));
    }
    return StockModel::LoadDelivered(files, outline, OrtSession::Mode::kStock);
  };
  ASSIGN_OR_RETURN(Generator quantized, Generator::Load(layout_, route, load));
  return Pair{std::move(original), std::move(quantized)};
}

// The metrics see a model from token ids to logits.
absl::StatusOr<Criteria> Judge::CriteriaFor(const Pair& pair,
                                            const Window& window,
                                            bool are_random,
                                            const v1::Options& options) const {
  Model whole;
  whole.graph.inputs = {{"input_ids", {DType::kInt64}}};
  whole.graph.outputs = {{"logits", {DType::kFloat32}}};
  const Window start = CutTo(window, kTimedLength);
  ASSIGN_OR_RETURN(const Tensor scores, pair.original.Follow(start, 0),
                   _.SetPrepend() << window.name << ": ");
  v1::Options named = options;
  named.set_task(v1::TASK_LANGUAGE);
  ASSIGN_OR_RETURN(
      Criteria criteria,
      Criteria::Of(
          whole,
          std::array{Example{{{RepeatedRow(1, start.tokens)}}, {{scores}}}},
          are_random, named));
  criteria.task.reason = absl::StrCat(
      layout_.parts[layout_.routes[0].first].name(), " scores the next token");
  return criteria;
}

absl::StatusOr<Scores> Judge::Score(const Pair& pair,
                                    std::span<const Window> windows,
                                    const Criteria& criteria) const {
  const int64_t longest = std::max<int64_t>(
      2 * kCachedSteps,
      kMostScores / std::max<int64_t>(layout_.settings.vocabulary, 1));
  std::vector<std::optional<Scores>> each(windows.size());
  const auto score = [&](size_t i) -> absl::Status {
    const Window window = CutTo(windows[i], longest);
    const int64_t steps = layout_.encoder ? longest : kCachedSteps;
    ASSIGN_OR_RETURN(Tensor expected, pair.original.Follow(window, 0));
    ASSIGN_OR_RETURN(const Tensor actual, pair.quantized.Follow(window, steps));
    if (expected.shape()[1] != std::ssize(window.tokens)) {
      ASSIGN_OR_RETURN(expected, pair.original.Follow(window, steps));
    }
    const std::array inputs = {Value{RepeatedRow(1, window.tokens)}};
    each[i].emplace(criteria).Add(
        {{{expected}}, {{actual}}, inputs, {}, i, window.name});
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(
      runner_.CountEachIndex(windows.size(), [&](size_t i) -> absl::Status {
        RETURN_IF_ERROR(score(i)).SetPrepend() << windows[i].name << ": ";
        return absl::OkStatus();
      }));
  Scores total(criteria);
  for (const std::optional<Scores>& scores : each) total.Merge(*scores);
  return total;
}

absl::Status Judge::AddLatency(const Pair& pair, const Window& window,
                               std::vector<Figure>& costs,
                               v1::Report& report) const {
  // A CPU has no kernels for the float model, so its time would only mislead.
  if (HasHalfPrecision(layout_.parts[layout_.routes[0].first].source.model) &&
      report.options().repeat() == 0) {
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(std::vector<Value> inputs,
                   pair.quantized.LastInputs(CutTo(window, kTimedLength)));
  ASSIGN_OR_RETURN(
      const std::optional<Figure> latency,
      MeasureLatency(pair.original.stepper(), pair.quantized.stepper(),
                     {std::move(inputs)}, report));
  if (latency) costs.push_back(*latency);
  return absl::OkStatus();
}

absl::Status Judge::AddContinuations(const Pair& pair,
                                     std::span<const Window> windows,
                                     const Vocabulary& vocabulary,
                                     v1::Report& report) const {
  // A large float model takes seconds for each token.
  const size_t count =
      std::min(windows.size(), layout_.IsLarge() ? 1 : kContinuations);
  std::vector<Window> prompts;
  for (const Window& window : windows.first(count)) {
    const Window& prompt = prompts.emplace_back(CutTo(
        window, layout_.encoder
                    ? 1
                    : std::min(kPromptLength, std::ssize(window.tokens) / 2)));
    v1::Continuation& continuation = *report.add_continuations();
    continuation.mutable_original();
    continuation.mutable_quantized();
    v1::Passage& passage = *continuation.mutable_prompt();
    if (const std::optional<size_t> ids =
            layout_.EncoderInput(InputRole::kTokens)) {
      Spell(Cast(window.encoder_inputs[*ids].tensor, DType::kInt64)
                ->values<int64_t>(),
            vocabulary, passage);
    } else if (layout_.encoder) {
      passage.set_text(window.name);
    } else {
      Spell(prompt.tokens, vocabulary, passage);
    }
  }
  const int64_t length =
      std::min(kContinuedLength, WindowLength(layout_.settings) / 2);
  return runner_.ForEachIndex(2 * count, [&](size_t i) -> absl::Status {
    const Window& prompt = prompts[i / 2];
    v1::Continuation& continuation =
        *report.mutable_continuations(static_cast<int>(i / 2));
    ASSIGN_OR_RETURN(const auto more,
                     (i % 2 == 0 ? pair.original : pair.quantized)
                         .Continue(prompt.encoder_inputs,
                                   RepeatedRow(1, prompt.tokens), length));
    Spell(more[0], vocabulary,
          i % 2 == 0 ? *continuation.mutable_original()
                     : *continuation.mutable_quantized());
    return absl::OkStatus();
  });
}

}  // namespace quantd
