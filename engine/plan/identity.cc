#include "engine/plan/identity.h"

#include <algorithm>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/sha256.h"

namespace quantd {
namespace {

// Sizes, axes and modes. Float attributes may be learned.
std::vector<std::string> StructuralAttributes(const Node& node) {
  std::vector<std::string> texts;
  for (const auto& [name, attribute] : node.attributes) {
    if (const auto* number = std::get_if<int64_t>(&attribute)) {
      texts.push_back(absl::StrCat(name, "=", *number));
    } else if (const auto* list = std::get_if<Shape>(&attribute)) {
      texts.push_back(
          absl::StrCat(name, "=[", absl::StrJoin(*list, ", "), "]"));
    } else if (const auto* word = std::get_if<std::string>(&attribute)) {
      texts.push_back(absl::StrCat(name, "=", absl::CHexEscape(*word)));
    }
  }
  return texts;
}

}  // namespace

std::string SignatureOf(const GraphIndex& index, const Layer& layer) {
  std::string signature;
  for (const Node* node : layer.Nodes()) {
    std::vector<std::string> inputs = node->inputs;
    for (std::string& input : inputs) {
      if (const Tensor* constant = index.Constant(input)) {
        input = ShapeText(constant->shape());
      }
    }
    const std::vector<std::string> attributes = StructuralAttributes(*node);
    absl::StrAppend(&signature, node->op, "(", absl::StrJoin(inputs, ", "),
                    attributes.empty() ? "" : "; ",
                    absl::StrJoin(attributes, ", "), ") ");
  }
  return absl::StrCat(signature, "-> ",
                      absl::StrJoin(layer.last().outputs, ", "));
}

std::string WeightsSha256(const GraphIndex& index, const Grid& grid) {
  return Sha256Hex(index.Constant(grid.name)->bytes());
}

// A side file is named after its content, so the digest covers that too.
std::optional<v1::CheckedModel> RecallCheck(const ModelFiles& delivered,
                                            const v1::Plan& plan) {
  if (plan.checked().onnx_sha256() != Sha256Hex(delivered.onnx.view())) {
    return std::nullopt;
  }
  return plan.checked();
}

void NoteCheck(const ModelFiles& delivered, v1::CheckedModel check,
               v1::Plan& plan) {
  check.set_onnx_sha256(Sha256Hex(delivered.onnx.view()));
  *plan.mutable_checked() = std::move(check);
}

}  // namespace quantd
