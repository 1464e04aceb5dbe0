#include "engine/lower/float_guard.h"

#include <algorithm>
#include <optional>
#include <string>

#include "absl/strings/str_cat.h"
#include "engine/graph/match.h"

namespace quantd {
namespace {

// Bounds the search, which assumes the worst beyond it.
constexpr int kMaxDistance = 16;

// The runtime moves Q and DQ across these, or merges them into the node.
bool IsTransparent(const Node& node) {
  return Has(node, Trait::kMovesElements) || node.Is("Relu") || node.Is("Clip");
}

bool LeadsToQuantize(const GraphIndex& index, const Node* node) {
  for (int distance = 0; node && (IsTransparent(*node) || node->Is("Add"));
       ++distance) {
    if (distance == kMaxDistance) return true;
    node = index.SoleConsumer(node->outputs[0]);
  }
  return node && node->Is("QuantizeLinear");
}

}  // namespace

const Node* DequantizerOf(const GraphIndex& index, const std::string& value) {
  const Node* node = index.Producer(value);
  for (int distance = 0; node && IsTransparent(*node); ++distance) {
    if (distance == kMaxDistance) return node;
    node = index.Producer(node->inputs[0]);
  }
  return node && node->Is("DequantizeLinear") ? node : nullptr;
}

void GuardFloatNode(Editor& editor, const Node& node) {
  // For other operators the integer kernel gives the same result, faster.
  const bool would_differ = Has(node, Trait::kProduct) ||
                            node.Is("ConvTranspose") || node.Is("Softmax") ||
                            node.Is("AveragePool") || node.Is("DepthToSpace") ||
                            node.Is("Resize");
  // The runtime would move the Q up past the pool, whose integer kernel is
  // forty times slower in a float convolution's layout.
  if (node.Is("MaxPool") && node.outputs.size() == 1 &&
      !DequantizerOf(editor, node.inputs[0]) &&
      std::ranges::any_of(
          editor.Consumers(node.outputs[0]),
          [](const Node* reader) { return reader->Is("QuantizeLinear"); })) {
    editor.Append(node, "_pooled", {"Sum"});
  }
  const std::string& input = node.Input(0);
  if (would_differ && DequantizerOf(editor, input) &&
      LeadsToQuantize(editor, editor.SoleConsumer(node.outputs[0]))) {
    editor.SetInput(
        node, 0,
        editor.ComputeBefore(node, absl::StrCat(input, "_kept_float"),
                             {"Sum", {input}}));
  }
}

void GuardOwnQuantizers(Editor& editor, const std::string& value) {
  for (const Node* reader : editor.Consumers(value)) {
    if (!reader->Is("QuantizeLinear") || reader->inputs[0] != value) continue;
    editor.SetInput(
        *reader, 0,
        editor.ComputeBefore(*reader, absl::StrCat(value, "_kept_apart"),
                             {"Sum", {value}}));
  }
}

void GuardFloatOutput(Editor& editor, const Layer& layer, const Grid* grid) {
  const Node* next = editor.SoleConsumer(layer.output());
  bool fuses =
      next ||
      std::ranges::none_of(
          editor.Consumers(layer.output()), [&](const Node* reader) {
            return !reader->Is("Add") && LeadsToQuantize(editor, reader);
          });
  if (layer.activation) {
    const std::optional<Bounds> clamp = MatchClamp(editor, *layer.activation);
    fuses = !clamp || (next && next->Is("QuantizeLinear") && grid &&
                       grid->LiesWithin(*clamp));
  }
  if (!fuses) {
    editor.Append(layer.bias_add ? *layer.bias_add : *layer.node, "_product",
                  {"Sum"});
  }
}

}  // namespace quantd
