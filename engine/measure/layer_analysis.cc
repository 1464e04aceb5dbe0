#include "engine/measure/layer_analysis.h"

#include <algorithm>
#include <map>
#include <optional>
#include <ranges>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "engine/lower/half_precision.h"
#include "engine/lower/realize.h"
#include "engine/measure/layer_rows.h"
#include "engine/measure/layer_trials.h"
#include "engine/measure/range_tally.h"
#include "engine/measure/twin_run.h"

namespace quantd {
namespace {

constexpr size_t kSensitivitySamples = 8;

// A layer that only moves elements adds no error, and a residual Add is nothing
// without its convolution.
bool HasOwnError(const Layer& layer, const LayerChoice& choice) {
  return choice.IsQuantized() && !layer.output().empty() &&
         layer.role != Role::kResidual &&
         (layer.role != Role::kMovement || layer.node->Is("AveragePool"));
}

class Analysis {
 public:
  Analysis(const Evaluator& evaluator, const Plan& plan)
      : evaluator_(evaluator), plan_(plan) {}

  absl::Status Run(const Model& realized, const SampleSet& samples) {
    LayerTrials trials;
    Twins twins;
    absl::flat_hash_set<std::string> outputs;
    for (const Layer& layer : evaluator_.network().layers) {
      const LayerChoice& choice = plan_[layer];
      if (!IsAnalysed(layer, choice)) continue;
      twins[layer.output()] = layer.output();
      outputs.insert(layer.output());
      if (HasOwnError(layer, choice) && !evaluator_.OwnSqnrDb(plan_, layer)) {
        RETURN_IF_ERROR(trials.Add(evaluator_.network(), layer, plan_));
      }
      AddRanges(choice);
    }
    executor_.emplace(realized, outputs);

    using Result = std::pair<TwinDifferences, LayerTrials::Differences>;

    return evaluator_.runner().MapReduce(
        samples,
        [&](const Sample& sample) -> absl::StatusOr<Result> {
          Result result;
          const Observer try_layers = trials.Observe(result.second);
          const auto observer = [&](const std::string& name,
                                    const Value& value) {
            if (const auto range = ranges_.find(name); range != ranges_.end()) {
              range->second.Add(value.tensor.values<float>());
            }
            return try_layers(name, value);
          };
          ASSIGN_OR_RETURN(
              result.first,
              RunTwins(evaluator_.executor(), sample.inputs, *executor_,
                       sample.inputs, twins, observer));
          return result;
        },
        [&](const Result& result) {
          AddEach(result.first, so_far_);
          AddEach(result.second, own_);
        });
  }

  // Adds the row's figures, and the ranges that no earlier row has added.
  void Fill(LayerRow& row, v1::Report& report) {
    const Layer& layer = *row.layer;
    v1::LayerReport& figures = row.report;
    figures.set_kernel(executor_->KernelName(layer.id()));
    const auto so_far = so_far_.find(layer.output());
    if (so_far != so_far_.end()) figures.set_sqnr_db(so_far->second.SqnrDb());
    if (const auto own = own_.find(&layer); own != own_.end()) {
      figures.set_own_sqnr_db(own->second.SqnrDb());
    } else if (const auto known = evaluator_.OwnSqnrDb(plan_, layer)) {
      figures.set_own_sqnr_db(*known);
    }
    for (const std::string& tensor : figures.rounded_tensors()) {
      const auto tally = ranges_.find(tensor);
      if (tally == ranges_.end() || tally->second.empty()) continue;
      const auto [entry, is_new] = clipped_.try_emplace(tensor);
      if (is_new) {
        entry->second =
            (*report.add_ranges() = tally->second.Report()).clipped_share();
      }
      figures.set_clipped_share(
          std::max(figures.clipped_share(), entry->second));
    }
  }

 private:
  void AddRanges(const LayerChoice& layer) {
    const auto add = [&](const std::string& tensor) {
      ranges_.try_emplace(tensor, plan_.activations.at(tensor));
    };
    std::ranges::for_each(layer.inputs, add);
    // The grid of a levelled output is not for the float model's values.
    if (layer.output_channel_factors.empty()) {
      std::ranges::for_each(layer.outputs, add);
    }
  }

  const Evaluator& evaluator_;
  const Plan& plan_;
  LayerTrials::Differences own_;
  TwinDifferences so_far_;
  std::map<std::string, RangeTally> ranges_;
  std::map<std::string, double> clipped_;
  std::optional<Executor> executor_;
};

// For each row that has an error of its own, runs the whole model twice: with
// only that layer quantized, and with only that layer in float. The other grids
// stay as the plan has them.
absl::Status MeasureSensitivity(const Evaluator& evaluator, Plan others,
                                std::span<LayerRow> rows) {
  ASSIGN_OR_RETURN(
      const Evaluator::Reference reference,
      evaluator.Record(evaluator.data().evaluation.First(kSensitivitySamples),
                       kSensitivitySamples));

  Plan alone = others;
  alone.LeaveInFloat();
  for (auto& [layer, row] : rows) {
    if (!row.has_own_sqnr_db()) continue;
    std::swap(alone[*layer], others[*layer]);
    ASSIGN_OR_RETURN(const Scores if_alone, evaluator.Score(alone, reference));
    ASSIGN_OR_RETURN(const Scores if_float, evaluator.Score(others, reference));
    std::swap(alone[*layer], others[*layer]);
    row.set_sqnr_db_if_alone(if_alone.SqnrDb());
    row.set_sqnr_db_if_float(if_float.SqnrDb());
  }
  return absl::OkStatus();
}

void WarnOfUnreachedLayers(v1::Report& report) {
  const auto unreached =
      std::ranges::count_if(report.layers(), [](const v1::LayerReport& row) {
        return row.kernel().empty() && !row.has_sqnr_db() &&
               (row.precision() == v1::PRECISION_INTEGER ||
                row.precision() == v1::PRECISION_WEIGHTS_ONLY);
      });
  if (unreached == 0) return;
  report.add_warnings(absl::StrCat(
      unreached,
      " quantized layer(s) are in branches that the analysed samples "
      "never took, so the figures may say nothing about them."));
}

}  // namespace

absl::Status AnalyseLayers(const Evaluator& evaluator, const Plan& plan,
                           const Model& fitted, const Model& realized,
                           v1::Report& report) {
  const Plan runnable = ForExecutor(plan);
  Model twin = realized;
  if (plan.activations != runnable.activations ||
      plan.options.format() != runnable.options.format()) {
    ASSIGN_OR_RETURN(twin, Realize(fitted, runnable));
  }
  // Beside the error of 8 bits, that of float16 would not show.
  if (plan.HasFloat16() && std::ranges::none_of(std::views::values(plan.layers),
                                                &LayerChoice::IsQuantized)) {
    NarrowToHalf(plan, twin);
    twin = RoundedAsHalf(std::move(twin));
  }
  std::vector<LayerRow> rows = DescribeLayers(evaluator.network(), plan);
  {
    Analysis analysis(evaluator, runnable);
    RETURN_IF_ERROR(analysis.Run(twin, evaluator.data().evaluation.First(
                                           AnalysedSamples(report.options()))));
    for (LayerRow& row : rows) analysis.Fill(row, report);
  }
  if (report.options().sensitivity()) {
    RETURN_IF_ERROR(MeasureSensitivity(evaluator, runnable, rows));
  }
  for (LayerRow& row : rows) *report.add_layers() = std::move(row.report);
  WarnOfUnreachedLayers(report);
  return absl::OkStatus();
}

}  // namespace quantd
