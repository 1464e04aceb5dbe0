// Softmax over the channels of a map, as exp(x - max) / sum. ONNX Runtime's own
// kernel moves that axis to the end and back, which takes most of its time.
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/graph/match.h"
#include "engine/passes/passes.h"

namespace quantd {
namespace {

constexpr int64_t kRank = 4;

// A softmax as it stands, or one between two Transposes that undo each other.
struct Match {
  std::vector<const Node*> leading;
  std::string input;
  int64_t axis;
};

std::optional<Match> MatchSoftmax(const GraphIndex& index, const Node& last) {
  const Node* softmax = last.Is("Transpose")
                            ? PrivateProducer(index, last.inputs[0], "Softmax")
                            : &last;
  if (!softmax || !softmax->Is("Softmax")) return std::nullopt;
  Match match{{},
              softmax->inputs[0],
              (softmax->Get<int64_t>("axis", -1) + kRank) % kRank};
  if (softmax == &last) return match;
  const Node* first = PrivateProducer(index, match.input, "Transpose");
  const Shape there = first ? first->Get("perm", Shape()) : Shape();
  const Shape back = last.Get("perm", Shape());
  if (there.size() != kRank || back.size() != kRank) return std::nullopt;
  for (int64_t axis = 0; axis < kRank; ++axis) {
    if (there[back[axis]] != axis) return std::nullopt;
  }
  return Match{{first, softmax}, first->inputs[0], there[match.axis]};
}

}  // namespace

void ExpandChannelSoftmax(Editor& editor) {
  constexpr int64_t kAxesInputOpset = 18;
  editor.ForEach([&](const Node& node) {
    const std::optional<Match> match = MatchSoftmax(editor, node);
    const ValueType type = editor.TypeOf(node.outputs[0]);
    if (!match || match->axis != 1 || type.element != DType::kFloat32 ||
        editor.RankOf(node.outputs[0]) != kRank) {
      return;
    }
    const auto compute = [&](Node made) {
      const std::string hint = absl::StrCat(node.outputs[0], "_", made.op);
      return editor.ComputeBefore(node, hint, std::move(made));
    };
    const std::string axes =
        editor.AddConstant("channel_axis", Tensor::Vector<int64_t>({1}));
    Node largest{"ReduceMax", {match->input, axes}};
    if (editor.model().opset() < kAxesInputOpset) {
      largest = {"ReduceMax", {match->input}, {}, {{"axes", Shape{1}}}};
    }
    const std::string powers =
        compute({"Exp", {compute({"Sub", {match->input, compute(largest)}})}});
    editor.Fuse(match->leading, node,
                {"Div", {powers, compute({"ReduceSum", {powers, axes}})}});
  });
}

}  // namespace quantd
