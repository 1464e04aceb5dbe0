// A layer's own time says little, since a float layer between integer ones adds
// conversions and loses the runtime's blocked layout. So whole models are
// timed.
#include "engine/search/tune_latency.h"

#include <algorithm>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "engine/lower/realize.h"
#include "engine/onnx/export.h"
#include "engine/runtime/stock_model.h"
#include "engine/search/stretches.h"

namespace quantd {
namespace {

constexpr size_t kStretches = 8;
// A smaller gain may be chance.
constexpr double kLeastSpeedup = 1.03;
// Float is the more accurate, so it wins a close race.
constexpr double kLeastSpeedupOverFloat = 1.1;

constexpr std::string_view kReason =
    "tune_latency measured no gain from integers on the server's CPU";

struct Entrant {
  Vetoes vetoes;
  StockModel model;
};

}  // namespace

absl::StatusOr<bool> TuneLatency(const Race& race, Candidate& candidate) {
  const Network& network = *candidate.network;
  const auto load = [&](Vetoes tried) -> absl::StatusOr<Entrant> {
    Candidate other = candidate;
    other.vetoes = tried;
    other.Replan();
    ASSIGN_OR_RETURN(Model model, Realize(network.model(), other.plan));
    FinishForDelivery(network.options, model);
    ASSIGN_OR_RETURN(const ModelFiles files, ExportModel(model));
    ASSIGN_OR_RETURN(
        StockModel loaded,
        StockModel::LoadDelivered(files, model, OrtSession::Mode::kStock));
    return Entrant{std::move(tried), std::move(loaded)};
  };
  const std::vector<Stretch> stretches =
      Stretches(network, candidate.plan, kStretches);
  if (stretches.empty()) return false;

  ASSIGN_OR_RETURN(Entrant best, load(candidate.vetoes));
  const auto challenge = [&](std::span<const Stretch> moved,
                             double least_speedup) -> absl::Status {
    ASSIGN_OR_RETURN(Entrant other, load(InFloat(moved, kReason, best.vetoes)));
    ASSIGN_OR_RETURN(const double speedup, race(best.model, other.model));
    if (speedup >= least_speedup) best = std::move(other);
    return absl::OkStatus();
  };
  for (const Stretch& stretch : stretches) {
    RETURN_IF_ERROR(challenge({&stretch, 1}, kLeastSpeedup));
  }
  RETURN_IF_ERROR(challenge(stretches, 1 / kLeastSpeedupOverFloat));
  if (best.vetoes == candidate.vetoes) return false;
  candidate.vetoes = std::move(best.vetoes);
  candidate.Replan();
  return true;
}

}  // namespace quantd
