#include "engine/language/block_plan.h"

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/sha256.h"
#include "engine/base/invalid.h"
#include "engine/config/options.h"
#include "engine/language/fit_blocks.h"

namespace quantd {
namespace {

std::string SignatureOf(const WeightMatrix& matrix) {
  return ShapeText(Shape{matrix.outputs(), matrix.inputs()});
}

absl::StatusOr<Rungs> RungOf(const v1::LayerPlan& layer) {
  if (layer.precision() == v1::PRECISION_FLOAT) {
    return Rungs{.reason = layer.reason().empty() ? "the plan says so"
                                                  : layer.reason()};
  }
  if (layer.precision() != v1::PRECISION_WEIGHTS_ONLY ||
      layer.weights_size() != 1) {
    return Invalid(
        "should be PRECISION_FLOAT, or PRECISION_WEIGHTS_ONLY with one grid");
  }
  const v1::TensorPlan& grid = layer.weights(0);
  const BlockFormat format{grid.max() == 15 ? 4 : 8, grid.block_size()};
  if (grid.min() != 0 || grid.max() != (1 << format.bits) - 1 ||
      std::ranges::count(kBlockFormats, format) == 0) {
    return Invalid(
        "should have a max of 15 or 255, and a block_size of 16, 32, 64, 128 "
        "or 256");
  }
  return Rungs{{format}};
}

}  // namespace

absl::StatusOr<std::vector<std::string>> DigestsOf(
    std::span<const WeightMatrix> matrices, const SampleRunner& runner) {
  std::vector<std::string> digests(matrices.size());
  RETURN_IF_ERROR(runner.ForEachIndex(matrices.size(), [&](size_t i) {
    digests[i] = Sha256Hex(matrices[i].stored.bytes());
    return absl::OkStatus();
  }));
  return digests;
}

absl::StatusOr<PlanFiles> SaveBlockPlan(
    const Layout& layout, std::span<const WeightMatrix> matrices,
    std::span<const std::string> digests, std::span<const Rungs> rungs,
    const Fitted& fitted, const v1::Options& options, const Scratch& scratch) {
  v1::Plan plan;
  *plan.mutable_options() = OptionsOfPlan(options);
  for (const Part& part : layout.parts) plan.add_files(part.name());
  TensorFile file;
  for (size_t i = 0; i < matrices.size(); ++i) {
    v1::LayerPlan& layer = *plan.add_layers();
    layer.set_name(matrices[i].uses[0].node);
    layer.set_op_type(matrices[i].uses[0].op);
    layer.set_signature(SignatureOf(matrices[i]));
    layer.set_precision(fitted[i] ? v1::PRECISION_WEIGHTS_ONLY
                                  : v1::PRECISION_FLOAT);
    layer.set_reason(rungs[i].reason);
    if (!fitted[i]) continue;
    v1::TensorPlan& grid = *layer.add_weights();
    grid.set_type(v1::DATA_TYPE_UINT8);
    grid.set_max((1 << fitted[i]->format.bits) - 1);
    grid.set_block_size(fitted[i]->format.block_size);
    grid.set_source_sha256(digests[i]);
    AddWeights(i, *fitted[i], file);
  }
  return SaveFolderPlan(std::move(plan), file, scratch);
}

absl::StatusOr<std::vector<Rungs>> RungsInPlan(
    const v1::Plan& plan, std::span<const WeightMatrix> matrices) {
  if (plan.files().empty() || !plan.file_plans().empty()) {
    return Invalid("it is not the plan of a folder that generates tokens");
  }
  if (std::cmp_not_equal(plan.layers_size(), matrices.size())) {
    return Invalid("it is for another model: it has ", plan.layers_size(),
                   " layers, and the folder has ", matrices.size());
  }
  std::vector<Rungs> rungs;
  for (const v1::LayerPlan& layer : plan.layers()) {
    const WeightMatrix& matrix = matrices[rungs.size()];
    if (layer.name() != matrix.uses[0].node ||
        layer.signature() != SignatureOf(matrix)) {
      return Invalid("it is for another model: it has '", layer.name(), "' ",
                     layer.signature(), " where the folder has '",
                     matrix.uses[0].node, "' ", SignatureOf(matrix));
    }
    ASSIGN_OR_RETURN(rungs.emplace_back(), RungOf(layer),
                     _.SetPrepend() << "layer '" << layer.name() << "' ");
  }
  return rungs;
}

absl::StatusOr<std::optional<Fitted>> WeightsInPlan(
    const v1::Plan& plan, const SharedBytes& file,
    std::span<const WeightMatrix> matrices,
    std::span<const std::string> digests, const Formats& formats) {
  ASSIGN_OR_RETURN(const TensorFile tensors, ReadPlanTensors(plan, file));
  Fitted fitted(matrices.size());
  for (size_t i = 0; i < matrices.size(); ++i) {
    // Later matrices have made up for the errors of each earlier one.
    if (!formats[i] && tensors.contains(absl::StrCat(i, ".codes"))) {
      return std::nullopt;
    }
    if (!formats[i]) continue;
    fitted[i] = FindWeights(tensors, i, matrices[i], *formats[i]);
    if (!fitted[i] ||
        plan.layers(static_cast<int>(i)).weights(0).source_sha256() !=
            digests[i]) {
      return std::nullopt;
    }
  }
  return fitted;
}

}  // namespace quantd
