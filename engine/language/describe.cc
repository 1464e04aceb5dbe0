#include "engine/language/describe.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <optional>
#include <set>
#include <string>

#include "absl/strings/str_cat.h"
#include "engine/language/runnable.h"
#include "engine/runtime/stock_model.h"

namespace quantd {
namespace {

void AddRow(const WeightMatrix& matrix,
            const std::optional<BlockWeights>& weights, const Rungs& rungs,
            v1::LayerReport& row) {
  row.set_name(matrix.uses[0].node);
  row.set_op_type(matrix.uses[0].op);
  std::set<std::string> others;
  for (const MatrixUse& use : matrix.uses) {
    if (use.node != row.name()) others.insert(use.node);
    if (weights && use.op != "Gather") row.set_input_bits(8);
  }
  row.mutable_fused_nodes()->Assign(others.begin(), others.end());
  row.set_precision(weights ? v1::PRECISION_WEIGHTS_ONLY : v1::PRECISION_FLOAT);
  row.set_reason(rungs.reason);
  if (!weights) return;
  row.set_weight_bits(weights->format.bits);
  row.set_weight_block_size(weights->format.block_size);
}

void AddWarnings(const LanguageJob& job, const Searched& result,
                 v1::Report& report) {
  uint64_t all = 0;
  uint64_t reached = 0;
  bool has_bfloat = false;
  for (const Part& part : job.layout.parts) {
    all += ConstantBytes(part.source.model);
  }
  for (const WeightMatrix& matrix : job.matrices) {
    reached += matrix.CountCopies() * matrix.stored.bytes().size();
    has_bfloat |= matrix.uses[0].type == DType::kBfloat16;
  }
  if (std::ranges::none_of(result.fit.weights,
                           &std::optional<BlockWeights>::has_value)) {
    report.add_warnings(
        "Nothing was quantized. The models may have been quantized before.");
  } else if (2 * reached < all &&
             2 * result.delivered.Bytes() > job.layout.Bytes()) {
    report.add_warnings(
        absl::StrCat(100 - (100 * reached / all),
                     "% of the weights stay as they were, since only those of "
                     "MatMul, Gemm and Gather are quantized."));
  }
  if (std::ranges::any_of(result.delivered.parts, HasCacheHints,
                          &DeliveredPart::outline)) {
    report.add_warnings(
        "The model has settings for its caches that the server's ONNX Runtime "
        "lacks. The result keeps them, and was checked without.");
  }
  if (has_bfloat) {
    report.add_warnings(
        "ONNX Runtime has no bfloat16 kernels for CPUs, so the result computes "
        "in float32. "
        "Its inputs and outputs keep their types.");
  }
  if (!std::ranges::all_of(result.delivered.parts, StockModel::IsOptimized,
                           &DeliveredPart::outline)) {
    report.add_warnings(
        "The graph is so large that it was checked without ONNX Runtime's "
        "fusions, and so "
        "without its rounding of activations.");
  }
}

}  // namespace

void DescribeCorpus(const Corpus& corpus, v1::Report& report) {
  v1::SampleCounts& samples = *report.mutable_samples();
  samples.set_calibration(corpus.calibration.size());
  samples.set_calibration_tokens(TokensIn(corpus.calibration));
  samples.set_evaluation(corpus.evaluation.size());
  samples.set_evaluation_tokens(TokensIn(corpus.evaluation));
  samples.set_evaluation_source(corpus.evaluation_source);
  report.mutable_warnings()->Add(corpus.warnings.begin(),
                                 corpus.warnings.end());
}

void DescribeResult(const LanguageJob& job, const Searched& result,
                    v1::Report& report) {
  v1::RefinementReport& done = *report.mutable_refinement();
  const double total =
      std::accumulate(result.losses.begin(), result.losses.end(), 0.0);
  for (size_t i = 0; i < job.matrices.size(); ++i) {
    const std::optional<BlockWeights>& weights = result.fit.weights[i];
    v1::LayerReport& row = *report.add_layers();
    AddRow(job.matrices[i], weights, job.rungs[i], row);
    if (total > 0 && weights) row.set_error_share(result.losses[i] / total);
    done.set_rescaled_nodes(done.rescaled_nodes() +
                            (weights && weights->has_factors() ? 1 : 0));
  }
  done.set_adaptively_rounded_layers(result.fit.adaptively_rounded);
  done.set_resumed_blocks(result.fit.resumed_blocks);
  done.set_search_samples(result.tuning_windows);
  report.mutable_sizes()->set_float_bytes(job.layout.Bytes());
  report.mutable_sizes()->set_quantized_bytes(result.delivered.Bytes());
  AddWarnings(job, result, report);
}

}  // namespace quantd
