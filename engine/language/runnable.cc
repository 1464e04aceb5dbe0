#include "engine/language/runnable.h"

#include <algorithm>
#include <cstdint>
#include <string>

#include "absl/status/status_macros.h"
#include "engine/graph/editor.h"
#include "engine/onnx/export.h"
#include "engine/onnx/import.h"
#include "engine/passes/passes.h"

namespace quantd {
namespace {

constexpr int64_t kSmallConstant = 1 << 16;

// Empty if it has none.
std::string CacheHintOf(const Node& node) {
  if (node.domain != kRuntimeDomain) return "";
  if (node.attributes.contains("sliding_window_cache")) {
    return "sliding_window_cache";
  }
  return node.Get<int64_t>("state_window", -1) == 0 ? "state_window" : "";
}

}  // namespace

bool HasHalfPrecision(const Model& model) {
  uint64_t bytes = 0;
  for (const auto& [name, constant] : model.constants) {
    if (IsFloat(constant.type()) && BitWidth(constant.type()) == 16) {
      bytes += constant.bytes().size();
    }
  }
  return 2 * bytes > ConstantBytes(model);
}

void WidenLazily(Model& model, DType half) {
  const bool has_any = std::ranges::any_of(model.constants, [&](auto& entry) {
    return entry.second.type() == half;
  });
  if (has_any) WidenHalfPrecision(model, half, kSmallConstant);
}

bool HasCacheHints(const Model& model) {
  bool has_any = false;
  ForEachNode(model.graph,
              [&](const Node& node) { has_any |= !CacheHintOf(node).empty(); });
  return has_any;
}

void DropCacheHints(Model& model) {
  Editor editor(model);
  editor.ForEach([&](const Node& node) {
    const std::string hint = CacheHintOf(node);
    if (hint.empty()) return;
    editor.Update(node, [&](Node& changed) { changed.attributes.erase(hint); });
  });
}

absl::StatusOr<ModelFiles> WithoutCacheHints(const ModelFiles& files) {
  ASSIGN_OR_RETURN(Model model, ImportModel(files));
  DropCacheHints(model);
  return ExportInPlace(model);
}

}  // namespace quantd
