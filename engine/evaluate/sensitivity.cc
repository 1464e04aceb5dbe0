#include "engine/evaluate/sensitivity.h"

#include "absl/status/status_macros.h"
#include "engine/evaluate/output_probe.h"

namespace quantd {
namespace {

constexpr size_t kSamples = 8;

}  // namespace

absl::Status MeasureSensitivity(const Subject& subject, const v1::Plan& plan,
                                const SampleSet& samples,
                                std::span<LayerRow> rows) {
  ASSIGN_OR_RETURN(
      const OutputProbe probe,
      OutputProbe::Record(subject, samples.First(kSamples), kSamples));
  v1::Plan alone = plan;
  for (v1::LayerPlan& layer : *alone.mutable_layers()) LeaveInFloat(layer);
  v1::Plan others = plan;
  for (auto& [index, row] : rows) {
    if (!row.has_own_sqnr_db()) continue;
    // The two plans trade this one layer.
    alone.mutable_layers(index)->Swap(others.mutable_layers(index));
    ASSIGN_OR_RETURN(const Outcome if_alone,
                     probe.Try(subject.network.model(), alone));
    ASSIGN_OR_RETURN(const Outcome if_float,
                     probe.Try(subject.network.model(), others));
    alone.mutable_layers(index)->Swap(others.mutable_layers(index));
    row.set_sqnr_db_if_alone(if_alone.sqnr_db);
    row.set_sqnr_db_if_float(if_float.sqnr_db);
  }
  return absl::OkStatus();
}

}  // namespace quantd
