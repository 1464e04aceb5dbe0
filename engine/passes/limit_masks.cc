// Replaces the huge constant of an attention mask with one that a grid can hold
// beside the scores. A softmax gives the same for it, unless scores lie nearly
// that far apart or a whole row is masked.
#include <algorithm>
#include <cmath>
#include <ranges>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "engine/graph/operators.h"
#include "engine/passes/passes.h"

namespace quantd {
namespace {

constexpr float kLeastMask = 1e4;
constexpr float kLimitedMask = 100;

// The values that come from some matrix product or convolution.
absl::flat_hash_set<std::string> FindScores(const GraphIndex& index) {
  absl::flat_hash_set<std::string> scores;
  for (const Node* node : index.Nodes()) {
    if (Has(*node, Trait::kProduct) ||
        std::ranges::any_of(node->inputs, [&](const std::string& input) {
          return scores.contains(input);
        })) {
      scores.insert(node->outputs[0]);
    }
  }
  return scores;
}

}  // namespace

void LimitMasks(Editor& editor) {
  const absl::flat_hash_set<std::string> scores = FindScores(editor);
  absl::flat_hash_set<std::string> logits;
  const std::vector<const Node*> nodes = editor.Nodes();
  for (const Node* node : std::views::reverse(nodes)) {
    if (node->Is("Softmax")) logits.insert(node->inputs[0]);
    if (!logits.contains(node->outputs[0]) ||
        !Has(*node, Trait::kCarriesMask)) {
      continue;
    }
    logits.insert(node->inputs.begin(), node->inputs.end());
    // A factor of scores is a temperature. That of a mask may have either sign.
    const bool is_factor = node->Is("Mul");
    if (is_factor ? scores.contains(node->outputs[0])
                  : !node->Is("Add") && !node->Is("Where")) {
      continue;
    }
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      const Tensor* constant =
          editor.Constant(node->inputs[i], DType::kFloat32);
      if (!constant) continue;
      std::vector<float> values = constant->ToVector<float>();
      for (float& value : values) {
        if (value <= -kLeastMask || (is_factor && value >= kLeastMask)) {
          value = std::copysign(kLimitedMask, value);
        }
      }
      if (std::ranges::equal(values, constant->values<float>())) continue;
      editor.SetInput(
          *node, i,
          editor.AddConstant(absl::StrCat(node->inputs[i], "_limited"),
                             Tensor::Of(constant->shape(), values)));
    }
  }
}

}  // namespace quantd
