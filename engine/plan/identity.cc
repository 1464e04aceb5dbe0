#include "engine/plan/identity.h"

#include <algorithm>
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

std::string WeightsSha256(const GraphIndex& index, const Layer& layer,
                          int which) {
  return Sha256Hex(
      index.Constant(layer.node->inputs[layer.weights[which].position])
          ->bytes());
}

absl::StatusOr<WeightDigests> HashWeights(const Network& network,
                                          const SampleRunner& runner) {
  WeightDigests digests;
  std::vector<WeightDigests::iterator> entries;
  for (const Layer& layer : network.layers) {
    for (const WeightInput& weights : layer.weights) {
      const auto [entry, is_new] =
          digests.try_emplace(layer.node->inputs[weights.position]);
      if (is_new) entries.push_back(entry);
    }
  }
  RETURN_IF_ERROR(runner.ForEachIndex(entries.size(), [&](size_t i) {
    auto& [name, digest] = *entries[i];
    digest = Sha256Hex(network.index.Constant(name)->bytes());
    return absl::OkStatus();
  }));
  return digests;
}

void Sign(const Network& network, const WeightDigests& digests,
          v1::Plan& plan) {
  for (size_t i = 0; i < network.layers.size(); ++i) {
    const Layer& layer = network.layers[i];
    v1::LayerPlan& decided = *plan.mutable_layers(i);
    decided.set_signature(SignatureOf(network.index, layer));
    for (v1::TensorPlan& weights : *decided.mutable_weights()) {
      weights.set_source_sha256(digests.at(weights.name()));
    }
  }
}

std::optional<double> RecallCheck(const ModelFiles& delivered,
                                  const v1::Report& report, v1::Plan& plan) {
  // A side file is named after its content, so this covers that too.
  const std::string digest = Sha256Hex(delivered.onnx.view());
  if (report.samples().evaluation_source() != v1::EVALUATION_SOURCE_RANDOM) {
    plan.mutable_checked()->set_onnx_sha256(digest);
    plan.mutable_checked()->set_sqnr_db(
        std::ranges::min(report.outputs(), {}, &v1::OutputReport::sqnr_db)
            .sqnr_db());
    return std::nullopt;
  }
  if (plan.checked().onnx_sha256() == digest) return plan.checked().sqnr_db();
  plan.clear_checked();
  return std::nullopt;
}

}  // namespace quantd
