#include "engine/evaluate/layer_analysis.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "engine/evaluate/layer_rows.h"
#include "engine/evaluate/range_tally.h"
#include "engine/evaluate/sensitivity.h"
#include "engine/evaluate/twin_run.h"
#include "engine/graph/extract.h"
#include "engine/quantize/realize.h"

namespace quantd {
namespace {

// The layers whose outputs are compared.
bool IsAnalysed(const Layer& layer, const v1::LayerPlan& plan) {
  return !layer.output().empty() && (layer.role == Role::kProduct ||
                                     !layer.weights.empty() || IsInteger(plan));
}

// A layer that only moves elements adds no error, and a residual Add is nothing
// without its convolution.
bool HasOwnError(const Layer& layer, const v1::LayerPlan& plan) {
  return IsQuantized(plan) && !layer.output().empty() &&
         layer.role != Role::kResidual &&
         (layer.role != Role::kMovement || layer.node->Is("AveragePool"));
}

class Analysis {
 public:
  Analysis(const Subject& subject, const v1::Plan& plan, OwnErrors known)
      : subject_(subject), plan_(plan), index_(plan), own_(std::move(known)) {}

  absl::Status Run(const Model& realized, const SampleSet& samples) {
    LayerTrials trials;
    Twins twins;
    absl::flat_hash_set<std::string> outputs;
    for (size_t i = 0; i < subject_.network.layers.size(); ++i) {
      const Layer& layer = subject_.network.layers[i];
      const v1::LayerPlan& decided = plan_.layers(i);
      if (!IsAnalysed(layer, decided)) continue;
      twins[layer.output()] = layer.output();
      outputs.insert(layer.output());
      if (HasOwnError(layer, decided) &&
          !own_.contains(TrialKey(index_, decided))) {
        RETURN_IF_ERROR(trials.Add(subject_.network, layer, index_));
      }
      AddRanges(decided);
    }
    executor_.emplace(realized, outputs);

    using Result = std::pair<TwinDifferences, LayerTrials::Differences>;
    LayerTrials::Differences tried;
    RETURN_IF_ERROR(subject_.runner.MapReduce(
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
              RunTwins(subject_.executor, sample.inputs, *executor_,
                       sample.inputs, twins, observer));
          return result;
        },
        [&](const Result& result) {
          AddEach(result.first, so_far_);
          AddEach(result.second, tried);
        }));
    for (const auto& [key, difference] : tried) own_[key] = difference.SqnrDb();
    return absl::OkStatus();
  }

  // Adds the row's figures, and the ranges that no earlier row has added.
  void Fill(LayerRow& row, v1::Report& report) {
    const v1::LayerPlan& decided = plan_.layers(row.layer);
    v1::LayerReport& figures = row.report;
    figures.set_kernel(executor_->KernelName(decided.name()));
    const auto so_far =
        so_far_.find(subject_.network.layers[row.layer].output());
    if (so_far != so_far_.end()) figures.set_sqnr_db(so_far->second.SqnrDb());
    if (IsQuantized(decided)) {
      const auto own = own_.find(TrialKey(index_, decided));
      if (own != own_.end()) figures.set_own_sqnr_db(own->second);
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
  void AddRanges(const v1::LayerPlan& layer) {
    const auto add = [&](const std::string& tensor) {
      ranges_.try_emplace(tensor, *index_.activations.at(tensor));
    };
    std::ranges::for_each(layer.inputs(), add);
    // The grid of a levelled output is not for the float model's values.
    if (layer.output_channel_factors().empty()) {
      std::ranges::for_each(layer.outputs(), add);
    }
  }

  const Subject& subject_;
  const v1::Plan& plan_;
  const PlanIndex index_;
  OwnErrors own_;
  TwinDifferences so_far_;
  std::map<std::string, RangeTally> ranges_;
  std::map<std::string, double> clipped_;
  std::optional<Executor> executor_;
};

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

absl::flat_hash_set<std::string> WatchedValues(const Network& network,
                                               const v1::Plan& plan) {
  absl::flat_hash_set<std::string> values;
  for (const v1::TensorPlan& grid : plan.activations()) {
    values.insert(grid.name());
  }
  for (size_t i = 0; i < network.layers.size(); ++i) {
    const Layer& layer = network.layers[i];
    if (!IsAnalysed(layer, plan.layers(i))) continue;
    values.insert(layer.output());
    for (const std::string& operand : OperandsOf(network.index, *layer.node)) {
      values.insert(operand);
    }
  }
  return values;
}

absl::Status AnalyseLayers(const Subject& subject, const v1::Plan& plan,
                           const Model& refined, const Model& realized,
                           const OwnErrors& known, const SampleSet& samples,
                           v1::Report& report) {
  const v1::Plan runnable = ForExecutor(plan);
  std::optional<Model> unsigned_twin;
  if (!std::ranges::equal(plan.activations(), runnable.activations(), {},
                          &v1::TensorPlan::type, &v1::TensorPlan::type)) {
    ASSIGN_OR_RETURN(unsigned_twin, Realize(refined, PlanIndex(runnable)));
  }
  std::vector<LayerRow> rows = DescribeLayers(subject.network, plan);
  {
    Analysis analysis(subject, runnable, known);
    RETURN_IF_ERROR(
        analysis.Run(unsigned_twin ? *unsigned_twin : realized,
                     samples.First(AnalysedSamples(report.options()))));
    for (LayerRow& row : rows) analysis.Fill(row, report);
  }
  if (report.options().sensitivity()) {
    RETURN_IF_ERROR(MeasureSensitivity(subject, runnable, samples, rows));
  }
  for (LayerRow& row : rows) *report.add_layers() = std::move(row.report);
  WarnOfUnreachedLayers(report);
  return absl::OkStatus();
}

}  // namespace quantd
