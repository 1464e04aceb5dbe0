#include "engine/language/rungs.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "engine/base/invalid.h"
#include "engine/config/selection.h"
#include "engine/graph/tensor_cast.h"
#include "engine/runtime/scans.h"

namespace quantd {
namespace {

// Blocks of 16 make ONNX Runtime's kernel over a third slower than those of 32.
constexpr std::array<int64_t, 3> kBlockSizes = {128, 64, 32};
// A float16 scale must span a weight that is divided by the least factor.
constexpr float kLargestWeight = 2048;

bool FitsBlocks(const WeightMatrix& matrix) {
  constexpr int64_t kRowsAtOnce = 256;
  const int64_t rows = matrix.stored.shape()[0];
  for (int64_t first = 0; first < rows; first += kRowsAtOnce) {
    const Tensor strip =
        *Cast(matrix.stored.Rows(first, std::min(kRowsAtOnce, rows - first)),
              DType::kFloat32);
    const Extremes extremes = FindExtremes(strip.values<float>());
    if (!extremes.all_finite ||
        std::max(-extremes.low, extremes.high) > kLargestWeight) {
      return false;
    }
  }
  return true;
}

absl::StatusOr<Rungs> RungsFor(const Selection::Request& request) {
  const Scheme& scheme = request.scheme;
  if (request.excluded) return Rungs{.reason = "it was excluded"};
  if (scheme.precision == v1::PRECISION_FLOAT) {
    return Rungs{.reason = "the options ask for float"};
  }
  Rungs rungs;
  for (const int bits : {4, 8}) {
    if (scheme.weight_bits.value_or(bits) != bits) continue;
    if (scheme.block_size > 0) {
      rungs.formats.push_back({bits, scheme.block_size});
      continue;
    }
    for (const int64_t size : kBlockSizes) {
      rungs.formats.push_back({bits, size});
    }
  }
  if (rungs.formats.empty()) {
    return Invalid("option nbit_weight is ", *scheme.weight_bits,
                   ", but a model that generates tokens takes 4 or 8");
  }
  return rungs;
}

uint64_t BytesOf(const WeightMatrix& matrix, BlockFormat format) {
  return matrix.CountCopies() * format.Bytes(matrix.outputs(), matrix.inputs());
}

}  // namespace

absl::StatusOr<std::vector<Rungs>> RungsOf(
    const Layout& layout, std::span<const WeightMatrix> matrices,
    const v1::Options& options) {
  // A name has to match in one of the files only.
  Model all;
  std::map<std::pair<size_t, std::string>, const Node*> nodes;
  for (size_t part = 0; part < layout.parts.size(); ++part) {
    const Graph& graph = layout.parts[part].source.model.graph;
    all.graph.nodes.insert(all.graph.nodes.end(), graph.nodes.begin(),
                           graph.nodes.end());
    ForEachNode(graph,
                [&](const Node& node) { nodes[{part, node.name}] = &node; });
  }
  ASSIGN_OR_RETURN(const Selection selection, Selection::Match(options, all));
  std::vector<Rungs> rungs;
  for (const WeightMatrix& matrix : matrices) {
    std::vector<const Node*> readers;
    readers.reserve(matrix.uses.size());
    for (const MatrixUse& use : matrix.uses) {
      readers.push_back(nodes.at({use.part, use.node}));
    }
    ASSIGN_OR_RETURN(const Selection::Request request, selection.For(readers));
    ASSIGN_OR_RETURN(rungs.emplace_back(), RungsFor(request));
  }
  return rungs;
}

absl::Status KeepExtremesFloat(std::span<const WeightMatrix> matrices,
                               const SampleRunner& runner,
                               std::span<Rungs> rungs) {
  return runner.ForEachIndex(matrices.size(), [&](size_t i) {
    if (!rungs[i].formats.empty() && !FitsBlocks(matrices[i])) {
      rungs[i] = {.reason = "some of its weights are huge or not numbers"};
    }
    return absl::OkStatus();
  });
}

uint64_t WeightBytes(std::span<const WeightMatrix> matrices,
                     const Formats& formats) {
  uint64_t bytes = 0;
  for (size_t i = 0; i < formats.size(); ++i) {
    if (formats[i]) bytes += BytesOf(matrices[i], *formats[i]);
  }
  return bytes;
}

double PredictedLoss(std::span<const Influence> influences,
                     const Formats& formats) {
  double loss = 0;
  for (size_t i = 0; i < formats.size(); ++i) {
    if (formats[i] && influences[i].is_known()) {
      loss += influences[i].LossIn(*formats[i]);
    }
  }
  return loss;
}

Formats FinestFormats(std::span<const Rungs> rungs, int most_bits) {
  Formats formats(rungs.size());
  for (size_t i = 0; i < rungs.size(); ++i) {
    for (const BlockFormat format : rungs[i].formats) {
      if (format.bits <= most_bits || rungs[i].formats[0].bits > most_bits) {
        formats[i] = format;
      }
    }
  }
  return formats;
}

Formats Climb(std::span<const WeightMatrix> matrices,
              std::span<const Rungs> rungs,
              std::span<const Influence> influences, uint64_t most_bytes,
              double enough_loss) {
  Formats formats(matrices.size());
  for (size_t i = 0; i < matrices.size(); ++i) {
    if (rungs[i].formats.empty()) continue;
    formats[i] = std::ranges::min(
        rungs[i].formats, {},
        [&](BlockFormat format) { return BytesOf(matrices[i], format); });
  }
  if (influences.empty()) return formats;
  uint64_t bytes = WeightBytes(matrices, formats);
  for (;;) {
    const bool is_enough = PredictedLoss(influences, formats) <= enough_loss;
    double best_gain = 0;
    std::optional<std::tuple<size_t, BlockFormat, uint64_t>> best;
    for (size_t i = 0; i < matrices.size(); ++i) {
      const Influence& influence = influences[i];
      if (!formats[i] || (is_enough && influence.is_known())) continue;
      const uint64_t before = BytesOf(matrices[i], *formats[i]);
      for (const BlockFormat format : rungs[i].formats) {
        const uint64_t after = BytesOf(matrices[i], format);
        if (after <= before || bytes + after - before > most_bytes) continue;
        const double gain =
            influence.is_known()
                ? (influence.LossIn(*formats[i]) - influence.LossIn(format)) /
                      (after - before)
                : std::numeric_limits<double>::max();
        if (gain <= best_gain) continue;
        best_gain = gain;
        best = {i, format, after - before};
      }
    }
    if (!best) return formats;
    const auto& [place, format, more] = *best;
    formats[place] = format;
    bytes += more;
  }
}

}  // namespace quantd
