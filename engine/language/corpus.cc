#include "engine/language/corpus.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/limits.h"
#include "engine/base/invalid.h"
#include "engine/data/datasets.h"
#include "engine/language/generator.h"
#include "engine/language/read_windows.h"

namespace quantd {
namespace {

constexpr int64_t kMostHeldOutCost = 32 << 10;
constexpr int64_t kLongestAnswer = 64;

// A decoder writes a token several times slower than it reads one.
constexpr int64_t kWrittenShare = 2;
constexpr int64_t kWrittenLength = 256;
constexpr size_t kLeastWritten = 16;
// For the rows that one thread writes side by side.
constexpr int64_t kMostRows = 16;
constexpr uint64_t kMostCacheBytes = 384 << 20;

int64_t Sampled(std::span<const float> scores, std::mt19937_64& random) {
  const float highest = std::ranges::max(scores);
  std::vector<double> sums(scores.size());
  double sum = 0;
  for (size_t i = 0; i < scores.size(); ++i) {
    sums[i] = sum += std::exp(scores[i] - highest);
  }
  const double drawn =
      sum * std::ldexp(static_cast<double>(random() >> 11), -53);
  return std::ranges::upper_bound(sums.begin(), sums.end() - 1, drawn) -
         sums.begin();
}

bool TakesSeveralRows(const Part& decoder) {
  const auto& shape =
      std::ranges::find(decoder.inputs(), InputRole::kTokens, RoleOf)
          ->type.shape;
  return !shape || shape->front() < 0;
}

// Every other row begins with a random token, since from its start token a
// model may always write the same kind of text.
absl::StatusOr<std::vector<Window>> WriteText(const Layout& layout,
                                              const Generator& original,
                                              int64_t cost,
                                              const SampleRunner& runner) {
  const Settings& settings = layout.settings;
  const Route& route = layout.routes[0];
  ASSIGN_OR_RETURN(const uint64_t token_bytes, original.CacheBytesOfToken());
  const uint64_t room = kMostCacheBytes / std::max<uint64_t>(token_bytes, 1);
  // Without a cache, the time is quadratic in the length.
  const int64_t length = std::min(
      WindowLength(settings),
      !route.later
          ? kLongestAnswer
          : kWrittenLength / (room < kMostRows * kWrittenLength ? 2 : 1));
  const int64_t rows = TakesSeveralRows(layout.parts[route.first])
                           ? std::clamp<int64_t>(room / length, 1, kMostRows)
                           : 1;
  const size_t count = std::max<size_t>(kLeastWritten, cost / length);
  std::vector<Window> windows((count + rows - 1) / rows * rows);
  RETURN_IF_ERROR(runner.CountEachIndex(
      windows.size() / rows, [&](size_t batch) -> absl::Status {
        std::mt19937_64 random(batch);
        std::vector<int64_t> starts(rows, settings.start_token.value_or(0));
        for (int64_t row = 0; row < rows; ++row) {
          if (settings.vocabulary > 0 && (((batch * rows) + row) % 2 == 1 ||
                                          starts[row] >= settings.vocabulary)) {
            starts[row] = static_cast<int64_t>(random() % settings.vocabulary);
          }
        }
        ASSIGN_OR_RETURN(
            auto written,
            original.Continue({}, Tensor::Of({rows, 1}, starts), length - 1,
                              [&](std::span<const float> scores) {
                                return Sampled(scores, random);
                              }));
        for (int64_t row = 0; row < rows; ++row) {
          const size_t place = (batch * rows) + row;
          written[row].insert(written[row].begin(), starts[row]);
          windows[place] = WindowOf(absl::StrCat("generated text ", place), {},
                                    std::move(written[row]));
        }
        return absl::OkStatus();
      }));
  std::ranges::stable_sort(windows, {}, &Window::hash);
  return windows;
}

// Keeps the first windows, up to that cost.
absl::Status WriteAnswers(const Layout& layout, const Generator& original,
                          int64_t cost, const SampleRunner& runner,
                          std::vector<Window>& windows) {
  constexpr size_t kAtOnce = 16;
  const int64_t start = *layout.settings.start_token;
  const int64_t most = std::min(kLongestAnswer, WindowLength(layout.settings));
  size_t done = 0;
  for (int64_t left = cost; done < windows.size() && left > 0;) {
    const std::span<Window> next = std::span(windows).subspan(
        done, std::min(kAtOnce, windows.size() - done));
    RETURN_IF_ERROR(
        runner.ForEachIndex(next.size(), [&](size_t i) -> absl::Status {
          ASSIGN_OR_RETURN(
              auto answers,
              original.Continue(next[i].encoder_inputs,
                                Tensor::Of<int64_t>({1, 1}, {start}), most),
              _.SetPrepend() << next[i].name << ": ");
          // The last token is predicted, and never read.
          next[i].tokens = {start};
          next[i].tokens.insert(next[i].tokens.end(), answers[0].begin(),
                                answers[0].end() - 1);
          return absl::OkStatus();
        }));
    for (const Window& window : next) left -= CostOf(window);
    runner.Report(done += next.size(), windows.size());
  }
  windows.resize(done);
  return absl::OkStatus();
}

void HoldOut(Corpus& corpus) {
  std::vector<Window>& all = corpus.calibration;
  const size_t held = std::min(all.size() / kHeldOutOneIn,
                               FirstWorth(all, kMostHeldOutCost).size());
  if (held == 0) {
    corpus.evaluation = all;
    if (corpus.evaluation_source != v1::EVALUATION_SOURCE_HELD_OUT) return;
    corpus.evaluation_source = v1::EVALUATION_SOURCE_CALIBRATION;
    corpus.warnings.emplace_back(
        "There are too few distinct samples to hold any out, so the figures "
        "come from the calibration samples and may be too good. Give 8 or "
        "more.");
    return;
  }
  corpus.evaluation.assign(all.begin(), all.begin() + held);
  all.erase(all.begin(), all.begin() + held);
}

std::vector<uint64_t> HashesOf(std::span<const Window> windows) {
  std::vector<uint64_t> hashes(windows.size());
  std::ranges::transform(windows, hashes.begin(), &Window::hash);
  return hashes;
}

// For a request without calibration batches. A cost of 0 needs none.
absl::Status Invent(const v1::Options& options, const Layout& layout,
                    const Generator& original, int64_t cost,
                    const SampleRunner& runner, Corpus& corpus) {
  const bool judges = corpus.evaluation.empty();
  if (layout.encoder) {
    ASSIGN_OR_RETURN(
        corpus.calibration,
        DrawWindows(std::max<size_t>(options.random_batches(), kRandomBatches),
                    layout));
    if (judges) corpus.evaluation_source = v1::EVALUATION_SOURCE_RANDOM;
    corpus.warnings.emplace_back(
        "The encoder was given random inputs, which are nothing like real "
        "ones. Use real samples before you trust the result.");
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(corpus.calibration,
                   WriteText(layout, original, cost / kWrittenShare, runner));
  if (judges) corpus.evaluation_source = v1::EVALUATION_SOURCE_GENERATED;
  corpus.warnings.push_back(absl::StrCat(
      "With no calibration data, the float model wrote its own text",
      cost > 0 ? ", and the weights were fitted to that" : "",
      judges ? ". The figures may be better than on your own text." : "."));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Corpus> ReadCorpus(const v1::QuantizeModelRequest& request,
                                  const Layout& layout,
                                  const BlobOpener& open_blob) {
  const bool draws = request.options().has_random_batches();
  if (draws && !request.calibration().empty()) {
    return NeedlessRandomBatches();
  }
  if (layout.encoder && request.calibration().empty() && !draws &&
      !request.has_plan()) {
    const Part& encoder = layout.parts[*layout.encoder];
    return Invalid("there is no calibration data; give inputs of ",
                   encoder.name(), ", which takes ",
                   absl::StrJoin(encoder.inputs(), " and ",
                                 [](std::string* text, const Port& input) {
                                   *text += input.name;
                                 }));
  }
  Corpus corpus{};
  ASSIGN_OR_RETURN(corpus.evaluation,
                   ReadWindows(request.evaluation(), layout, open_blob));
  ASSIGN_OR_RETURN(corpus.calibration,
                   ReadWindows(request.calibration(), layout, open_blob));
  return corpus;
}

absl::StatusOr<Corpus> MakeCorpus(const v1::QuantizeModelRequest& request,
                                  const Layout& layout, int64_t cost,
                                  const BlobOpener& open_blob,
                                  const SampleRunner& runner) {
  ASSIGN_OR_RETURN(Corpus corpus, ReadCorpus(request, layout, open_blob));
  const bool is_provided = !corpus.evaluation.empty();
  corpus.evaluation_source = is_provided ? v1::EVALUATION_SOURCE_PROVIDED
                                         : v1::EVALUATION_SOURCE_HELD_OUT;
  WarnOfOverlap(HashesOf(corpus.calibration), HashesOf(corpus.evaluation),
                corpus.warnings);
  const bool invents = corpus.calibration.empty() && (cost > 0 || !is_provided);
  // Even if it is not needed yet, a model that does not load should say so now.
  ASSIGN_OR_RETURN(const Generator original,
                   Generator::LoadOriginal(layout, layout.routes[0]));
  if (invents) {
    RETURN_IF_ERROR(
        Invent(request.options(), layout, original, cost, runner, corpus));
  }
  if (!is_provided) HoldOut(corpus);
  if (layout.encoder) {
    RETURN_IF_ERROR(
        WriteAnswers(layout, original, cost, runner, corpus.calibration));
    RETURN_IF_ERROR(WriteAnswers(layout, original,
                                 is_provided ? INT64_MAX : kMostHeldOutCost,
                                 runner, corpus.evaluation));
  }
  corpus.calibration.resize(FirstWorth(corpus.calibration, cost).size());
  return corpus;
}

}  // namespace quantd
