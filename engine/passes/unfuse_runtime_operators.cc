// Takes apart the operators that ONNX Runtime's optimizers leave in a model, so
// that their products can be quantized:
//
//   FusedConv, FusedGemm  ->  Conv or Gemm [, Add] [, the activation]
//   FusedMatMul           ->  [Transpose,] MatMul [, Mul]
//   Attention             ->  MatMul [, Add], Split, MultiHeadAttention
//
// A node with settings that have no such form stays as it is.
#include <array>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/passes/passes.h"

namespace quantd {
namespace {

constexpr auto kActivations = std::to_array<std::string_view>(
    {"Elu", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Selu", "Sigmoid",
     "Softplus", "Softsign", "Tanh", "ThresholdedRelu"});

bool HasFloatOperand(const GraphIndex& index, const Node& node) {
  return index.TypeOf(node.inputs[0]).element == DType::kFloat32 ||
         index.TypeOf(node.inputs[1]).element == DType::kFloat32;
}

// ONNX infers nothing of what these operators give.
void Replace(Editor& editor, const Node& node, Node replacement) {
  editor.Fuse({}, node, std::move(replacement));
  editor.Declare(node.outputs[0],
                 {DType::kFloat32, editor.TypeOf(node.outputs[0]).shape});
}

// FusedConv lists its activation's parameters, and FusedGemm names them.
std::optional<Node> ActivationOf(Editor& editor, const Node& fused) {
  Node activation{fused.Get<std::string>("activation", "")};
  const auto listed = fused.Get<std::vector<float>>("activation_params", {});
  if (activation.Is("Clip")) {
    if (listed.size() != 2) return std::nullopt;
    for (const float bound : listed) {
      activation.inputs.push_back(editor.AddConstant(
          absl::StrCat(fused.name, "_bound"), Tensor::Scalar(bound)));
    }
    return activation;
  }
  if (!activation.op.empty() && !activation.IsOneOf(kActivations)) {
    return std::nullopt;
  }
  size_t place = 0;
  for (const char* name : {"alpha", "beta", "gamma"}) {
    if (const auto* named =
            fused.Find<float>(absl::StrCat("activation_", name))) {
      activation.attributes[name] = *named;
    } else if (place < listed.size()) {
      activation.attributes[name] = listed[place];
    }
    ++place;
  }
  return activation;
}

bool UnfuseActivation(Editor& editor, const Node& node) {
  const std::optional<Node> activation = ActivationOf(editor, node);
  if (!activation) return false;
  std::string addend = node.Input(3);
  Node plain{node.op == "FusedConv" ? "Conv" : "Gemm",
             {node.inputs[0], node.inputs[1]},
             {},
             node.attributes};
  if (!node.Input(2).empty()) plain.inputs.push_back(node.inputs[2]);
  std::erase_if(plain.attributes, [](const auto& entry) {
    return entry.first.starts_with("activation");
  });
  Replace(editor, node, std::move(plain));
  const Node& sum =
      addend.empty()
          ? node
          : editor.Append(node, "_product", {"Add", {std::move(addend)}});
  if (!activation->op.empty()) editor.Append(sum, "_unactivated", *activation);
  return true;
}

bool UnfuseMatMul(Editor& editor, const Node& node) {
  const auto is_set = [&](const char* name) {
    return node.Get<int64_t>(name, 0) != 0;
  };
  const std::array transposes = {is_set("transA"), is_set("transB")};
  std::vector<std::string> inputs = node.inputs;
  if (is_set("transBatchA") || is_set("transBatchB") ||
      (transposes[0] && editor.RankOf(inputs[0]).value_or(0) < 2) ||
      (transposes[1] && editor.RankOf(inputs[1]).value_or(0) < 2)) {
    return false;
  }
  const bool has_weights = editor.Constant(inputs[1]) != nullptr;
  for (const size_t side : {0, 1}) {
    if (!transposes[side]) continue;
    Shape order(*editor.RankOf(inputs[side]));
    std::iota(order.begin(), order.end(), 0);
    std::swap(order.back(), order[order.size() - 2]);
    inputs[side] = editor.ComputeBefore(
        node, absl::StrCat(inputs[side], "_transposed"),
        {"Transpose", {inputs[side]}, {}, {{"perm", order}}});
  }
  std::string factor;
  if (const float alpha = node.Get("alpha", 1.0F); alpha != 1) {
    factor = editor.AddConstant(absl::StrCat(node.name, "_alpha"),
                                Tensor::Scalar(alpha));
  }
  if (has_weights && !factor.empty()) {
    inputs[1] = editor.ComputeBefore(node, absl::StrCat(inputs[1], "_scaled"),
                                     {"Mul", {inputs[1], factor}});
  }
  Replace(editor, node, {"MatMul", inputs});
  if (!has_weights && !factor.empty()) {
    editor.Append(node, "_unscaled", {"Mul", {factor}});
  }
  return true;
}

// MultiHeadAttention reads lengths, and masks of two and three axes, as
// Attention does. A computed vector could also hold starts and ends. Only
// Attention repeats a mask of one column.
bool IsPlainMask(const GraphIndex& index, const std::string& mask) {
  const Node* producer = index.Producer(mask);
  if (index.RankOf(mask) == 2) return index.TypeOf(mask).shape->back() != 1;
  return mask.empty() || index.RankOf(mask) == 3 ||
         (producer && (producer->Is("ReduceSum") ||
                       producer->IsRuntimeOperator("EmbedLayerNormalization")));
}

bool UnfuseAttention(Editor& editor, const Node& node) {
  const Tensor* weights = editor.Constant(node.inputs[1]);
  std::string bias = node.Input(2);
  const std::string& mask = node.Input(3);
  const bool has_cache = !node.Input(4).empty() || node.outputs.size() > 1;
  if (!weights || weights->rank() != 2 || has_cache ||
      node.Get<int64_t>("do_rotary", 0) != 0 || !IsPlainMask(editor, mask)) {
    return false;
  }
  Node heads{.op = "MultiHeadAttention",
             .inputs = {"", "", "", mask, node.Input(5)},
             .domain = kRuntimeDomain};
  for (const char* name :
       {"mask_filter_value", "num_heads", "scale", "unidirectional"}) {
    if (node.attributes.contains(name)) {
      heads.attributes[name] = node.attributes.at(name);
    }
  }
  const std::string sizes = editor.AddConstant(
      absl::StrCat(node.name, "_sizes"),
      Tensor::Vector(
          node.Get("qkv_hidden_sizes", Shape(3, weights->shape()[1] / 3))));

  Replace(editor, node, {"MatMul", {node.inputs[0], node.inputs[1]}});
  const Node& attention = editor.Append(node, "_projected", std::move(heads));
  editor.Declare(node.outputs[0],
                 {DType::kFloat32, Shape{-1, -1, weights->shape()[1]}});
  if (!bias.empty()) {
    editor.Append(node, "_product", {"Add", {std::move(bias)}});
  }
  Node split{"Split", {attention.inputs[0], sizes}, {}, {{"axis", int64_t{2}}}};
  for (const char* part : {"_queries", "_keys", "_values"}) {
    split.outputs.push_back(editor.NewName(attention.outputs[0] + part));
    editor.SetInput(attention, split.outputs.size() - 1, split.outputs.back());
  }
  editor.InsertBefore(attention, std::move(split));
  return true;
}

}  // namespace

bool UnfuseRuntimeOperators(Editor& editor) {
  bool changed = false;
  editor.ForEach([&](const Node& node) {
    if (node.domain != kRuntimeDomain || node.inputs.size() < 2 ||
        !HasFloatOperand(editor, node)) {
      return;
    }
    if (node.op == "FusedConv" || node.op == "FusedGemm") {
      changed |= UnfuseActivation(editor, node);
    } else if (node.op == "FusedMatMul" || node.op == "TransposeMatMul") {
      changed |= UnfuseMatMul(editor, node);
    } else if (node.op == "Attention") {
      changed |= UnfuseAttention(editor, node);
    }
  });
  return changed;
}

}  // namespace quantd
