#include <string>
#include <string_view>

#include "absl/container/flat_hash_set.h"
#include "engine/report/report.h"
#include "engine/targets/target.h"

namespace quantd {
namespace {

// The runtime names a fused node after the main one that it replaces, and each
// of its rewrites may add an ending.
void AddFormerNames(std::string_view name,
                    absl::flat_hash_set<std::string>& names) {
  names.emplace(name);
  for (const std::string_view ending :
       {"_token_", "/MatMulAddFusion", "/MatMulScaleFusion",
        "/MatmulTransposeFusion", "/GemmTransposeFusion", "/QuickGeluFusion"}) {
    const size_t start = name.rfind(ending);
    if (start != std::string_view::npos) names.emplace(name.substr(0, start));
    const size_t first = name.find(ending);
    if (first != std::string_view::npos) names.emplace(name.substr(0, first));
  }
}

}  // namespace

void ReportFusion(std::span<const Node> optimized, v1::Report& report) {
  if (optimized.empty()) return;
  absl::flat_hash_set<std::string> fused;
  for (const Node& node : optimized) {
    if (IsIntegerKernel(node)) AddFormerNames(node.name, fused);
  }
  // Kernels made of unnamed nodes could stand for any row.
  const bool can_tell = !fused.contains("");
  for (v1::LayerReport& row : *report.mutable_layers()) {
    const Node node{row.op_type()};
    const Role role = NamedTarget(report.options()).RoleOf(node);
    const bool is_product = role == Role::kProduct || IsIntegerKernel(node);
    if ((row.precision() == v1::PRECISION_INTEGER &&
         role == Role::kArithmetic) ||
        (is_product && (row.precision() == v1::PRECISION_INTEGER ||
                        row.precision() == v1::PRECISION_PREQUANTIZED))) {
      const bool is_fused = IsIntegerKernel(node) || fused.contains(row.name());
      if (is_fused || can_tell) row.set_runtime_fused(is_fused);
    }
  }
}

}  // namespace quantd
