#include "engine/language/search_formats.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <ranges>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "engine/base/invalid.h"
#include "engine/graph/tensor_cast.h"
#include "engine/language/judge.h"

namespace quantd {
namespace {

// Past these, more tokens gain little.
constexpr int64_t kTokensAtEightBits = 8 << 10;
constexpr int64_t kTokensAtFourBits = 32 << 10;
constexpr int64_t kBestTakesTimes = 8;
// The influences are measured on so many multiplications, within these bounds.
constexpr double kMeasuredProducts = 6e11;
constexpr double kLeastMeasuredTokens = 1024;
constexpr double kMostMeasuredTokens = 8192;

constexpr size_t kTunedOneIn = 8;
constexpr size_t kMostTuningWindows = 16;
constexpr size_t kMostAttempts = 4;
// An attempt aims for half as much room, and is good enough within it.
constexpr double kRoomDb = 0.6;

bool RequiresAccuracy(const v1::Options& options) {
  return !options.has_max_size() &&
         std::ranges::any_of(
             options.require().values(), [](const std::string& text) {
               return FindMetricName(Requirement::Parse(text)->metric)
                          ->exponent > 0;
             });
}

int64_t MeasuredCost(const LanguageJob& job) {
  double weights = 1;
  for (const WeightMatrix& matrix : job.matrices) {
    weights += matrix.stored.size();
  }
  const double cost = std::clamp(kMeasuredProducts / weights,
                                 kLeastMeasuredTokens, kMostMeasuredTokens);
  return static_cast<int64_t>(job.options.preset() == v1::PRESET_BEST ? 2 * cost
                                                                      : cost);
}

class Search {
 public:
  Search(const LanguageJob& job, const Trunk& trunk,
         std::span<const Influence> influences)
      : job_(job), trunk_(trunk), influences_(influences) {}

  // Those of 4 bits share the bytes that their finest formats would take.
  Formats ByDefault() const {
    std::vector<Rungs> rungs(job_.rungs.begin(), job_.rungs.end());
    for (std::vector<BlockFormat>& formats :
         std::views::transform(rungs, &Rungs::formats)) {
      if (!formats.empty() && formats.back().bits == 8) {
        formats = {formats.back()};
      }
    }
    return Climb(job_.matrices, rungs, influences_,
                 WeightBytes(job_.matrices, FinestFormats(rungs)));
  }

  // The graph's own bytes depend a little on the formats.
  absl::StatusOr<Formats> WithinSize() const {
    ASSIGN_OR_RETURN(const uint64_t most, ParseMaxSize(job_.options.max_size(),
                                                       job_.layout.Bytes()));
    for (uint64_t budget = most;;) {
      Formats formats = Climb(job_.matrices, job_.rungs, influences_, budget);
      std::vector<Tensor> factors;
      for (const WeightMatrix& matrix : job_.matrices) {
        const size_t i = factors.size();
        factors.push_back(influences_[i].FactorsFor(
            formats[i].value_or(BlockFormat()), matrix.inputs()));
      }
      ASSIGN_OR_RETURN(
          const uint64_t bytes,
          DeliveredBytes(job_.layout, job_.matrices, formats, factors,
                         /*halve=*/true));
      const uint64_t weights = WeightBytes(job_.matrices, formats);
      if (bytes <= most || weights > budget) return formats;
      budget = weights - std::min(weights, bytes - most);
    }
  }

  absl::StatusOr<Searched> ForAccuracy(std::span<const Window> windows,
                                       size_t judged) const {
    const size_t held =
        std::min(windows.size() / kTunedOneIn, kMostTuningWindows);
    // A requirement cannot be told to be met on the windows that were fitted
    // to.
    if (held == 0) return Try(ByDefault(), windows);
    const std::span<const Window> tuning = windows.last(held);
    windows = windows.first(windows.size() - held);
    Formats formats =
        Climb(job_.matrices, job_.rungs, influences_,
              WeightBytes(job_.matrices, FinestFormats(job_.rungs, 4)));
    std::optional<Searched> best;
    for (std::set<Formats> tried;
         tried.size() < kMostAttempts && tried.insert(formats).second;) {
      ASSIGN_OR_RETURN(Searched attempt, Try(formats, windows));
      job_.clock.BeginStep("try the requirements");
      ASSIGN_OR_RETURN(const double shortfall,
                       Judge(job_.layout, attempt.delivered, job_.runner)
                           .ShortfallDb(tuning, judged, job_.options));
      attempt.tuning_windows = held;
      if (shortfall <= 0 &&
          (!best || attempt.delivered.Bytes() < best->delivered.Bytes())) {
        best = std::move(attempt);
        if (shortfall > -kRoomDb) break;
      }
      formats = Climb(job_.matrices, job_.rungs, influences_, UINT64_MAX,
                      PredictedLoss(influences_, formats) *
                          std::pow(10, -(shortfall + (kRoomDb / 2)) / 10));
    }
    if (best) return *std::move(best);
    return Try(FinestFormats(job_.rungs), windows);
  }

  absl::StatusOr<Searched> Try(const Formats& formats,
                               std::span<const Window> windows) const {
    Searched searched;
    job_.clock.BeginStep("fit blocks");
    ASSIGN_OR_RETURN(
        searched.fit,
        FitBlocks(trunk_,
                  windows.first(
                      job_.options.adaptive_rounding() ? windows.size() : 0),
                  influences_, formats, job_.scratch, job_.runner));
    job_.clock.BeginStep("write the models");
    ASSIGN_OR_RETURN(searched.delivered,
                     Deliver(job_.layout, job_.matrices, searched.fit.weights,
                             job_.options.has_max_size(), job_.scratch));
    for (size_t i = 0; i < formats.size(); ++i) {
      searched.losses.push_back(
          PredictedLoss(influences_.subspan(i, 1), {formats[i]}));
    }
    return searched;
  }

 private:
  const LanguageJob& job_;
  const Trunk& trunk_;
  std::span<const Influence> influences_;
};

}  // namespace

int64_t CalibrationCost(const LanguageJob& job) {
  const bool goes_lower =
      job.options.has_max_size() || RequiresAccuracy(job.options) ||
      std::ranges::any_of(job.rungs, [](const Rungs& rungs) {
        return !rungs.formats.empty() && rungs.formats.back().bits == 4;
      });
  if (!job.options.adaptive_rounding() && !RequiresAccuracy(job.options)) {
    return MeasuredCost(job);
  }
  return (goes_lower ? kTokensAtFourBits : kTokensAtEightBits) *
         (job.options.preset() == v1::PRESET_BEST ? kBestTakesTimes : 1);
}

absl::Status CheckMaxSize(const Layout& layout,
                          std::span<const WeightMatrix> matrices,
                          std::span<const Rungs> rungs,
                          const v1::Options& options) {
  if (!options.has_max_size()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const uint64_t most,
                   ParseMaxSize(options.max_size(), layout.Bytes()));
  std::vector<Tensor> factors;
  for (const WeightMatrix& matrix : matrices) {
    const std::vector<float> any(matrix.inputs(), options.smooth() ? 2 : 1);
    factors.push_back(*Cast(Tensor::Vector(any), DType::kFloat16));
  }
  ASSIGN_OR_RETURN(
      const uint64_t least,
      DeliveredBytes(layout, matrices, Climb(matrices, rungs, {}, 0), factors,
                     /*halve=*/true));
  if (least <= most) return absl::OkStatus();
  return Invalid(
      "option max_size is ", most,
      " bytes, but at their smallest the models take ", least,
      absl::StrFormat(", or %.1f%% of the float ones",
                      std::ceil(1000.0 * least / layout.Bytes()) / 10));
}

absl::StatusOr<Searched> SearchFormats(const LanguageJob& job,
                                       std::span<const Window> windows,
                                       size_t judged_windows) {
  job.clock.Begin(v1::STAGE_CALIBRATE);
  job.clock.BeginStep("measure blocks");
  const Trunk trunk(job.layout, job.matrices);
  ASSIGN_OR_RETURN(
      const std::vector<Influence> influences,
      MeasureInfluence(trunk, FirstWorth(windows, MeasuredCost(job)),
                       job.options.smooth(), job.scratch, job.runner));
  job.clock.Begin(v1::STAGE_REFINE);
  const Search search(job, trunk, influences);
  if (RequiresAccuracy(job.options)) {
    return search.ForAccuracy(windows, judged_windows);
  }
  if (!job.options.has_max_size()) {
    return search.Try(search.ByDefault(), windows);
  }
  ASSIGN_OR_RETURN(const Formats formats, search.WithinSize());
  return search.Try(formats, windows);
}

}  // namespace quantd
