#include "engine/refine/refiner.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "engine/evaluate/latency.h"
#include "engine/evaluate/output_probe.h"
#include "engine/refine/block_inputs.h"
#include "engine/refine/effort.h"
#include "engine/refine/raise.h"
#include "engine/refine/range_search.h"
#include "engine/refine/refined_weights.h"
#include "engine/refine/screen.h"
#include "engine/refine/tune_latency.h"
#include "engine/refine/walk.h"

namespace quantd {
namespace {

// Up to here min_sqnr only catches a ruined model, which the user should see.
constexpr double kRuinedSqnrDb = 10;
constexpr int kMaxRounds = 8;
constexpr int kMaxGoalRounds = 2;
// A plan that is this far above its aims on a few samples needs no more.
constexpr size_t kGlanceSamples = 8;
constexpr double kGlanceMarginDb = 6;
constexpr size_t kMaxDropSamples = 512;
// With fewer, the report warns that the search may have chosen by chance.
constexpr size_t kEnoughSearchSamples = 8;

class Refiner {
 public:
  Refiner(const Subject& subject, const StatisticsByTensor& statistics,
          const Job& job, Draft& draft)
      : subject_(subject),
        network_(subject.network),
        options_(job.report.options()),
        statistics_(statistics),
        job_(job),
        draft_(draft),
        effort_(EffortFor(options_)),
        samples_(job.data.calibration),
        walked_(std::min(effort_.walk_samples,
                         samples_.size() - (samples_.size() / 4))),
        refines_(job.data.has_real_calibration && CanRunInSteps(network_)) {}

  absl::Status Run() {
    RETURN_IF_ERROR(ScreenLayers());
    if (refines_) {
      RETURN_IF_ERROR(ImproveAccuracy());
    }
    return options_.tune_latency() ? ImproveLatency() : absl::OkStatus();
  }

 private:
  // Without calibration samples, there are at least random ones to evaluate on.
  const SampleSet& AnySamples() const {
    return samples_.size() > 0 ? samples_ : job_.data.evaluation;
  }

  bool HasFallback() const {
    return std::ranges::any_of(network_.layers, [](const Layer& layer) {
      return layer.scheme.fallback;
    });
  }

  absl::Status ScreenLayers() {
    Screen screen(network_, subject_.executor, AnySamples(), job_.runner);
    for (const v1::Precision precision :
         {v1::PRECISION_INTEGER, v1::PRECISION_WEIGHTS_ONLY}) {
      ASSIGN_OR_RETURN(
          const bool vetoed,
          screen.VetoRuined(precision, draft_.plan, draft_.vetoes));
      if (vetoed) draft_.Replan(network_, statistics_);
    }
    ASSIGN_OR_RETURN(
        const bool spared,
        SpareBlockInputs(subject_, draft_.plan, AnySamples(), draft_.vetoes));
    if (spared) draft_.Replan(network_, statistics_);
    draft_.own_errors = screen.errors();
    return absl::OkStatus();
  }

  absl::Status ImproveAccuracy() {
    if (options_.range_search()) {
      RETURN_IF_ERROR(MakeSteps());
      ASSIGN_OR_RETURN(draft_.range_factors,
                       SearchRanges(*steps_, work_, statistics_, draft_.vetoes,
                                    samples_, job_.runner));
      draft_.Replan(network_, statistics_);
    }
    RETURN_IF_ERROR(Walk());
    const size_t before = CountProducts(network_, draft_.plan);
    RETURN_IF_ERROR(MeetAims());
    v1::RefinementReport& report = *job_.report.mutable_refinement();
    report.set_searched_ranges(draft_.range_factors.size());
    report.set_raised_layers(before - CountProducts(network_, draft_.plan));
    return absl::OkStatus();
  }

  // Comes last, since a layer that is raised afterward could undo it.
  absl::Status ImproveLatency() {
    if (!HasFallback()) {
      job_.report.add_warnings(
          "tune_latency could move no layer, since none has fallback.");
    }
    const auto planner = [&](const Vetoes& vetoes) {
      v1::Plan plan = network_.Outline(vetoes);
      ChooseScales(network_, statistics_, draft_.range_factors, plan);
      return plan;
    };
    ASSIGN_OR_RETURN(const Sample sample, AnySamples().Load(0));
    const auto race = [&](const StockModel& first, const StockModel& second) {
      return Speedup(first, second, sample);
    };
    ASSIGN_OR_RETURN(const bool moved,
                     TuneLatency(network_, planner, race, draft_.vetoes));
    if (!moved) return absl::OkStatus();
    draft_.Replan(network_, statistics_);
    return refines_ ? Walk() : absl::OkStatus();
  }

  absl::Status MakeSteps() {
    if (steps_) return absl::OkStatus();
    ASSIGN_OR_RETURN(const Sample sample, samples_.Load(0));
    ASSIGN_OR_RETURN(work_, steps_.emplace(network_).Measure(sample));
    return absl::OkStatus();
  }

  absl::Status Walk() {
    if (!options_.adaptive_rounding() && !options_.bias_correction()) {
      return absl::OkStatus();
    }
    RETURN_IF_ERROR(MakeSteps());
    ASSIGN_OR_RETURN(draft_.weights,
                     RefineWeights(*steps_, work_, draft_.plan,
                                   samples_.First(walked_), job_.runner));
    return absl::OkStatus();
  }

  // Samples that the weights were not fitted to, as far as there are any.
  SampleSet ProbeSamples() const {
    const SampleSet unused = samples_.size() - walked_ >= kGlanceSamples / 2
                                 ? samples_.After(walked_)
                                 : samples_;
    const SampleSet chosen = options_.has_max_drop()
                                 ? samples_.First(kMaxDropSamples)
                                 : unused.First(effort_.probe_samples);
    return HasDynamicRanges(draft_.plan) ? chosen.Rebatched() : chosen;
  }

  bool HasBudget() const {
    return options_.has_max_drop() || options_.min_sqnr() > kRuinedSqnrDb;
  }

  // A budget gets every sample, whatever that costs.
  absl::StatusOr<OutputProbe> RecordProbe() {
    const SampleSet samples = ProbeSamples();
    ASSIGN_OR_RETURN(OutputProbe probe,
                     OutputProbe::Record(
                         subject_, samples,
                         HasBudget() ? samples.size() : kEnoughSearchSamples));
    const size_t count = samples.First(probe.size()).CountRows();
    job_.report.mutable_refinement()->set_search_samples(count);
    if (count < kEnoughSearchSamples) {
      job_.report.add_warnings(absl::StrCat(
          "The search for layers to move toward float had only ", count,
          " samples to try its plans on, so it may have chosen by chance. "
          "Calibrate on more."));
    }
    return probe;
  }

  absl::StatusOr<Outcome> Try(const OutputProbe& probe) const {
    return probe.Try(WithRefinedWeights(network_, draft_.plan, draft_.weights),
                     draft_.plan);
  }

  // How much less noise the requirements need, in dB.
  absl::StatusOr<double> Shortfall(const Outcome& outcome) const {
    double shortfall = 0;
    if (options_.min_sqnr() > kRuinedSqnrDb) {
      shortfall = options_.min_sqnr() -
                  outcome.CautiousSqnrDb(job_.data.evaluation.size());
    }
    if (!options_.has_max_drop()) return shortfall;
    ASSIGN_OR_RETURN(const std::optional<Drop> drop, DropOf(outcome.tallies));
    // Answers change about in proportion to the noise's amplitude.
    if (drop && drop->points > options_.max_drop()) {
      shortfall = std::max(
          shortfall,
          std::clamp(20 * std::log10(drop->points / options_.max_drop()), 2.0,
                     6.0));
    }
    return shortfall;
  }

  absl::StatusOr<bool> IsClearlyGoodEnough() const {
    const double aim =
        std::max(options_.goal_sqnr(),
                 options_.min_sqnr() > kRuinedSqnrDb ? options_.min_sqnr() : 0);
    if (options_.has_max_drop()) return false;
    if (aim == 0) return true;
    ASSIGN_OR_RETURN(
        const OutputProbe glance,
        OutputProbe::Record(subject_, ProbeSamples().First(kGlanceSamples), 0));
    ASSIGN_OR_RETURN(const Outcome outcome, Try(glance));
    return outcome.sqnr_db >= aim + kGlanceMarginDb;
  }

  absl::Status MeetAims() {
    const size_t products = CountProducts(network_, draft_.plan);
    if (products < 2 || !HasFallback()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const bool done, IsClearlyGoodEnough());
    if (done) return absl::OkStatus();
    // Layers that the screen has moved count toward the quarter.
    const size_t all =
        CountProducts(network_, network_.Outline(network_.requested));
    ASSIGN_OR_RETURN(const OutputProbe probe, RecordProbe());
    std::optional<Raiser> raiser;
    for (int round = 0; round < kMaxRounds; ++round) {
      ASSIGN_OR_RETURN(const Outcome outcome, Try(probe));
      ASSIGN_OR_RETURN(const double shortfall, Shortfall(outcome));
      Raiser::Aim aim{shortfall, 1, 0,
                      "it was moved toward float to meet the requirements"};
      if (aim.gain_db <= 0) {
        aim = {
            options_.goal_sqnr() - outcome.sqnr_db, all - (all / 4), 0.03,
            "it was moved toward float because the model was under goal_sqnr"};
        if (options_.goal_sqnr() == 0 || aim.gain_db <= 0 ||
            round >= kMaxGoalRounds ||
            CountProducts(network_, draft_.plan) <= aim.min_products) {
          break;
        }
      }
      // The prediction is no more exact than this.
      aim.gain_db += 0.5;
      if (!raiser) {
        RETURN_IF_ERROR(MakeSteps());
        ASSIGN_OR_RETURN(raiser, Raiser::Measure(*steps_, work_, draft_.plan,
                                                 ProbeSamples(), job_.runner));
      }
      if (!raiser->Raise(aim, draft_.vetoes)) break;
      draft_.Replan(network_, statistics_);
      RETURN_IF_ERROR(Walk());
    }
    return absl::OkStatus();
  }

  const Subject& subject_;
  const Network& network_;
  const v1::Options& options_;
  const StatisticsByTensor& statistics_;
  const Job& job_;
  Draft& draft_;
  const Effort effort_;
  const SampleSet& samples_;
  const size_t walked_;
  const bool refines_;
  std::optional<Steps> steps_;
  Workload work_;
};

}  // namespace

bool CanRunInSteps(const Network& network) {
  return Steps::Suit(network) && ConstantBytes(network.model()) <=
                                     EffortFor(network.options).max_model_bytes;
}

bool AsksForRefinement(const v1::Options& options) {
  return options.equalize() || options.smooth() || options.range_search() ||
         options.adaptive_rounding() || options.bias_correction() ||
         options.goal_sqnr() > 0 || options.has_max_drop() ||
         options.min_sqnr() > kRuinedSqnrDb;
}

void Draft::Replan(const Network& network,
                   const StatisticsByTensor& statistics) {
  plan = network.Outline(vetoes);
  ChooseScales(network, statistics, range_factors, plan);
  Sign(network, digests, plan);
  weights.Clear();
}

absl::Status Refine(const Subject& subject,
                    const StatisticsByTensor& statistics, const Job& job,
                    Draft& draft) {
  return Refiner(subject, statistics, job, draft).Run();
}

}  // namespace quantd
