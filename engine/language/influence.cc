#include "engine/language/influence.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "Eigen/Cholesky"
#include "Eigen/Core"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/version.h"
#include "engine/base/invalid.h"
#include "engine/graph/tensor_cast.h"
#include "engine/language/backward_walk.h"
#include "engine/language/rounding_noise.h"
#include "engine/language/rounding_sweep.h"
#include "engine/language/row_arrays.h"

namespace quantd {
namespace {

constexpr int64_t kDrawnRows = 256;
constexpr int64_t kOutputsAtOnce = 256;
// The neighbours that are taken to make up for a channel's errors.
constexpr int64_t kBand = 128;
constexpr int64_t kBlockOfFactors = 32;

Row ViewOf(std::vector<float>& values) {
  return {values.data(), std::ssize(values)};
}

// `row_at` gives the rows that were drawn.
Tensor Drawn(std::span<const float> energies, int64_t width,
             const std::function<Tensor(int64_t)>& row_at) {
  const auto drawn = DrawRows(energies, kDrawnRows);
  const Tensor rows = Tensor::Zeros({std::ssize(drawn), width});
  for (int64_t i = 0; i < std::ssize(drawn); ++i) {
    RowOf(RowsOf(rows), i) =
        drawn[i].second * RowOf(RowsOf(row_at(drawn[i].first)), 0);
  }
  return rows;
}

Operand WeightsOf(const WeightMatrix& matrix,
                  std::span<const float> importances) {
  Operand operand{.energies = std::vector<float>(matrix.inputs())};
  std::vector<float> energies(matrix.outputs());
  for (int64_t first = 0; first < matrix.outputs(); first += kOutputsAtOnce) {
    const Tensor strip = matrix.Outputs(
        first, std::min(kOutputsAtOnce, matrix.outputs() - first));
    for (int64_t row = 0; row < strip.shape()[0]; ++row) {
      const Row weights = RowOf(RowsOf(strip), row);
      ViewOf(operand.energies) += importances[first + row] * weights.square();
      energies[first + row] = importances[first + row] * weights.square().sum();
    }
  }
  operand.rows = Drawn(energies, matrix.inputs(), [&](int64_t output) {
    const Tensor row = Tensor::Zeros({1, matrix.inputs()});
    RowOf(RowsOf(row), 0) = std::sqrt(importances[output]) *
                            RowOf(RowsOf(matrix.Outputs(output, 1)), 0);
    return row;
  });
  return operand;
}

// All the windows' inputs, each token weighted by its share of the gradient.
Tensor WeightedInputs(std::span<const SiteTrace> traces, int64_t width) {
  int64_t count = 0;
  double total = 0;
  for (const SiteTrace& trace : traces) {
    count += std::ssize(trace.token_weights);
    for (const float weight : trace.token_weights) total += weight;
  }
  const Tensor all = Tensor::Zeros({count, width});
  int64_t next = 0;
  for (const SiteTrace& trace : traces) {
    for (int64_t row = 0; row < std::ssize(trace.token_weights); ++row) {
      RowOf(RowsOf(all), next++) =
          std::sqrt(total > 0 ? trace.token_weights[row] / total
                              : 1.0 / count) *
          RowOf(RowsOf(trace.input), row);
    }
  }
  return all;
}

Operand InputOf(const Tensor& weighted) {
  const Matrix rows = RowsOf(weighted);
  Operand operand{.energies = std::vector<float>(rows.columns)};
  std::vector<float> energies(rows.rows);
  for (int64_t row = 0; row < rows.rows; ++row) {
    ViewOf(operand.energies) += RowOf(rows, row).square();
    energies[row] = RowOf(rows, row).square().sum();
  }
  operand.rows = Drawn(energies, rows.columns,
                       [&](int64_t row) { return weighted.Rows(row, 1); });
  return operand;
}

// A weight's error is made up for by those rounded after it: by none of its
// neighbours or by all, and so on average by half.
std::vector<float> ExposuresOf(const Matrix& rows,
                               std::vector<float> energies) {
  for (int64_t first = 0; first < rows.columns; first += kBand) {
    const int64_t size = std::min(kBand, rows.columns - first);
    Eigen::MatrixXf gram = Eigen::MatrixXf::Zero(size, size);
    AddTransposedProduct(1, rows.Columns(first, size),
                         rows.Columns(first, size),
                         {gram.data(), size, size, size});
    auto own = ViewOf(energies).segment(first, size);
    gram.diagonal() = (1 + DampingFor(size, rows.rows)) * own;
    const Eigen::MatrixXd inverse =
        gram.cast<double>().llt().solve(Eigen::MatrixXd::Identity(size, size));
    own = (gram.diagonal().cast<double>().array() / inverse.diagonal().array())
              .sqrt()
              .cast<float>() /
          (1 + DampingFor(size, rows.rows));
  }
  return energies;
}

// Errors in frequent rows cost the most, both in the lookups and in the
// product. So one matrix serves all rows, weighted by their importances.
Tensor LookupGram(std::span<const SiteTrace> traces, int64_t width,
                  float factor) {
  const Tensor gram = Tensor::Zeros({width, width});
  for (const SiteTrace& trace : traces) {
    for (const Tensor& gradients : trace.row_gradients) {
      AddTransposedProduct(factor, RowsOf(gradients), RowsOf(gradients),
                           RowsOf(gram));
    }
  }
  return gram;
}

// The mean squared gradient of each output.
std::vector<float> ImportancesOf(std::span<const SiteTrace> traces,
                                 size_t place, int64_t outputs,
                                 int64_t tokens) {
  std::vector<float> importances(outputs);
  for (const SiteTrace& trace : traces) {
    if (place >= trace.importances.size()) continue;
    std::ranges::transform(trace.importances[place], importances,
                           importances.begin(), [&](float more, float sum) {
                             return sum + (more / static_cast<float>(tokens));
                           });
  }
  if (!(ViewOf(importances).sum() > 0)) {
    ViewOf(importances) = 1.0F / static_cast<float>(outputs);
  }
  return importances;
}

absl::Status Analyse(const Trunk& trunk, const Trunk::Site& site,
                     std::span<const SiteTrace> traces, int64_t tokens,
                     bool smooth, std::span<Influence> influences) {
  const WeightMatrix& first = trunk.matrices()[site.matrices[0]];
  const int64_t width = first.inputs();
  const Tensor inputs = WeightedInputs(traces, width);
  if (!AllFinite(inputs)) {
    return Invalid("the float model has NaN or infinities at node '",
                   first.uses[0].node, "'");
  }
  ProductSample product{.input = InputOf(inputs)};
  std::vector<float>& energies = product.input.energies;
  Tensor lookup_gram;
  for (size_t i = 0; i < site.matrices.size(); ++i) {
    const WeightMatrix& matrix = trunk.matrices()[site.matrices[i]];
    std::vector<float> importances =
        ImportancesOf(traces, i, matrix.outputs(), tokens);
    product.weights.push_back(WeightsOf(matrix, importances));
    if (!trunk.steps()[site.first_use].is_lookup) continue;
    lookup_gram = LookupGram(
        traces, width,
        1 / (ViewOf(importances).sum() * static_cast<float>(tokens)));
    for (int64_t k = 0; k < width; ++k) {
      energies[k] += RowsOf(lookup_gram).row(k)[k];
    }
    if (site.input == Trunk::kAbsent) lookup_gram = {};
  }
  RaiseIdleChannels(energies);
  product.exposures = ExposuresOf(RowsOf(inputs), energies);

  std::vector<float> both;
  for (const int bits : {4, 8}) {
    std::ranges::copy(smooth ? ChooseFactors(product, {bits, kBlockOfFactors})
                             : std::vector<float>(width, 1),
                      std::back_inserter(both));
  }
  const Tensor factors = *Cast(Tensor::Of({2, width}, both), DType::kFloat16);
  for (size_t i = 0; i < site.matrices.size(); ++i) {
    std::vector<float> losses;
    for (const BlockFormat format : kBlockFormats) {
      const double loss =
          PredictLoss(product, i, format,
                      std::span(both).subspan(format.bits / 8 * width, width));
      losses.push_back(static_cast<float>(loss / 2));
    }
    // Without figures the matrix is given the finest blocks.
    if (!ViewOf(losses).allFinite()) continue;
    influences[site.matrices[i]] = {Tensor::Vector(losses), factors,
                                    Tensor::Vector(energies), lookup_gram};
  }
  return absl::OkStatus();
}

template <typename Visitor>
void ForEachTensor(std::span<Influence> influences, Visitor visit) {
  for (size_t i = 0; i < influences.size(); ++i) {
    visit(absl::StrCat(i, ".losses"), influences[i].losses);
    visit(absl::StrCat(i, ".factors"), influences[i].factors);
    visit(absl::StrCat(i, ".energies"), influences[i].energies);
    visit(absl::StrCat(i, ".lookup_gram"), influences[i].lookup_gram);
  }
}

}  // namespace

double Influence::LossIn(BlockFormat format) const {
  return losses.values<float>()[std::ranges::find(kBlockFormats, format) -
                                kBlockFormats.begin()];
}

Tensor Influence::FactorsFor(BlockFormat format, int64_t inputs) const {
  return is_known() ? factors.Rows(format.bits / 8, 1).Reshaped({inputs})
                    : *Cast(Tensor::Vector(std::vector<float>(inputs, 1)),
                            DType::kFloat16);
}

absl::StatusOr<std::vector<Influence>> MeasureInfluence(
    const Trunk& trunk, std::span<const Window> windows, bool smooth,
    const Scratch& scratch, const SampleRunner& runner) {
  std::vector<Influence> influences(trunk.matrices().size());
  const std::string name = absl::StrCat("influence-", Version());
  std::optional<TensorFile> file = scratch.Find(name);
  if (!file) {
    const int64_t tokens = TokensIn(windows);
    RETURN_IF_ERROR(WalkBackward(
        trunk, windows, scratch, runner,
        [&](const Trunk::Site& site, std::span<const SiteTrace> traces) {
          return Analyse(trunk, site, traces, tokens, smooth, influences);
        }));
    file.emplace();
    ForEachTensor(influences,
                  [&](const std::string& key, const Tensor& tensor) {
                    if (tensor.rank() > 0) (*file)[key] = tensor;
                  });
    ASSIGN_OR_RETURN(file, scratch.Checkpoint(name, *file));
  }
  ForEachTensor(influences, [&](const std::string& key, Tensor& tensor) {
    tensor = (*file)[key];
  });
  return influences;
}

}  // namespace quantd
