#include "engine/language/write_blocks.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "engine/graph/cast_node.h"
#include "engine/graph/editor.h"
#include "engine/graph/operators.h"
#include "engine/graph/tensor_cast.h"
#include "engine/language/runnable.h"
#include "engine/lower/packed_blocks.h"
#include "engine/passes/passes.h"
#include "engine/runtime/scans.h"

namespace quantd {
namespace {

constexpr int64_t kLeastHalved = 1 << 14;
// Rounding to float16 leaves about 4e-8, unless the values are out of range.
constexpr double kMostHalvingNoise = 1e-6;

class Writer {
 public:
  Writer(Model& model, size_t part, std::span<const WeightMatrix> matrices,
         const Fitted& fitted)
      : editor_(model) {
    for (size_t i = 0; i < matrices.size(); ++i) {
      for (const MatrixUse& use : matrices[i].uses) {
        if (use.part != part || !fitted[i]) continue;
        readers_[use.node] = {i, &*fitted[i], use.type == DType::kFloat16};
      }
    }
  }

  void Write() {
    editor_.ForEach([&](const Node& node) {
      if (const Reader* reader = ReaderOf(node); reader && !node.Is("Gather")) {
        PrepareInput(node, *reader);
      }
    });
    editor_.ForEach([&](const Node& node) {
      if (const Reader* reader = ReaderOf(node)) Replace(node, *reader);
    });
  }

 private:
  struct Reader {
    size_t matrix;
    const BlockWeights* weights;
    // It computes in float32 all the same. Between other float16 nodes ONNX
    // Runtime may widen it on its own, and then loses the scales.
    bool is_half;
  };

  const Reader* ReaderOf(const Node& node) const {
    const auto found = readers_.find(node.name);
    return found == readers_.end() ? nullptr : &found->second;
  }

  // Short names, since a graph has thousands of them.
  std::string Constant(const Reader& reader, std::string_view role,
                       const Tensor& tensor) {
    const std::string hint = absl::StrCat("w", reader.matrix, "_", role);
    std::string& name = constants_[hint];
    if (name.empty()) name = editor_.AddConstant(hint, tensor);
    return name;
  }

  std::string Compute(const Node& anchor, Node node) {
    node.outputs = {
        editor_.NewName(absl::StrCat(node.inputs.back(), "_", node.op))};
    return editor_.InsertBefore(anchor, std::move(node)).outputs[0];
  }

  // A float16 constant as float32. The runtime folds the Cast.
  std::string Widened(const Node& anchor, const Reader& reader,
                      std::string_view role, const Tensor& halves) {
    return Compute(anchor,
                   CastNode(DType::kFloat32, {Constant(reader, role, halves)}));
  }

  // Makes the product's input float32 and multiplies it by its factors, once
  // for all the products that have the same of both.
  void PrepareInput(const Node& product, const Reader& reader) {
    const Tensor& factors = reader.weights->input_factors;
    if (prepared_.contains(&product)) return;
    const std::string input = product.inputs[0];
    std::vector<const Node*> alike;
    bool has_others = editor_.IsOutput(input);
    for (const Node* node : editor_.Consumers(input)) {
      const Reader* other = ReaderOf(*node);
      if (other && !node->Is("Gather") && node->inputs[0] == input &&
          editor_.GraphOf(*node) == editor_.GraphOf(product) &&
          other->weights->input_factors.bytes() == factors.bytes()) {
        alike.push_back(node);
      } else {
        has_others |= !node->Is("Shape");
      }
    }
    prepared_.insert(alike.begin(), alike.end());
    const bool multiplies = reader.weights->has_factors() &&
                            (has_others || !FoldIntoGains(input, reader));
    std::string prepared =
        reader.is_half ? Compute(product, CastNode(DType::kFloat32, {input}))
                       : input;
    if (multiplies) {
      prepared = Compute(
          product,
          {"Mul", {prepared, Widened(product, reader, "factors", factors)}});
    }
    for (const Node* node : alike) editor_.SetInput(*node, 0, prepared);
  }

  // A norm ends with a gain for each channel, which takes the factors for free.
  bool FoldIntoGains(const std::string& value, const Reader& reader) {
    static const auto& norms = *new OperatorSet(
        "LayerNormalization RMSNormalization SimplifiedLayerNormalization");
    static const auto& skip_norms = *new OperatorSet(
        "com.microsoft.SkipLayerNormalization "
        "com.microsoft.SkipSimplifiedLayerNormalization");
    const Node* node = editor_.Producer(value);
    if (!node || node->outputs[0] != value) return false;
    std::vector<size_t> places;
    if (node->Is("Mul")) {
      places = {ViewOfConstant(editor_, node->inputs[0]).tensor ? 0U : 1U};
    } else if (norms.Has(*node) || skip_norms.Has(*node)) {
      places = {skip_norms.Has(*node) ? 2U : 1U};
      // The simplified form has there a bias that is added before the norm.
      if (node->op != "SkipSimplifiedLayerNormalization" &&
          !node->Input(places[0] + 1).empty()) {
        places.push_back(places[0] + 1);
      }
    }
    const Tensor factors =
        *Cast(reader.weights->input_factors, DType::kFloat32);
    std::vector<Tensor> gains;
    for (const size_t place : places) {
      const ConstantView view = ViewOfConstant(editor_, node->Input(place));
      if (!view.tensor || view.tensor->shape() != factors.shape() ||
          !IsFloat(view.type)) {
        return false;
      }
      std::vector<float> values =
          Cast(*view.tensor, DType::kFloat32)->ToVector<float>();
      std::ranges::transform(values, factors.values<float>(), values.begin(),
                             std::multiplies());
      gains.push_back(*Cast(Tensor::Vector(values), view.type));
    }
    for (size_t i = 0; i < places.size(); ++i) {
      editor_.SetInput(
          *node, places[i],
          editor_.AddConstant(absl::StrCat("w", reader.matrix, "_gains"),
                              gains[i]));
    }
    return !places.empty();
  }

  void Replace(const Node& node, const Reader& reader) {
    const BlockWeights& weights = *reader.weights;
    PackedBlocks blocks{
        .bytes = Constant(reader, "codes", weights.codes),
        .scales = Widened(node, reader, "scales", weights.scales),
        .outputs = weights.outputs(),
        .inputs = weights.inputs(),
        .block_size = weights.format.block_size,
        .bits = weights.format.bits};
    if (weights.format.has_zero_points()) {
      blocks.zero_points = Constant(reader, "zero_points", weights.zero_points);
    }
    std::string factors;
    if (!node.Is("Gather")) {
      Multiply(node, reader, std::move(blocks));
    } else {
      blocks.LookUp(editor_, node);
      if (weights.has_factors()) {
        factors = Widened(node, reader, "factors", weights.input_factors);
      }
    }
    // Each of these goes right after the node, and so before the one above.
    if (reader.is_half) {
      editor_.Append(node, "_float32", CastNode(DType::kFloat16));
    }
    if (!factors.empty()) editor_.Append(node, "_rows", {"Mul", {factors}});
  }

  // ONNX Runtime packs constant weights when it loads a model, and silently
  // goes wrong unless it then has their scales and zero points too.
  void Multiply(const Node& node, const Reader& reader, PackedBlocks blocks) {
    // With the optimizer off, the scales are not folded, and nor is this.
    blocks.bytes = Compute(node, {"Identity", {blocks.bytes}});
    // Up to 1.26 a branch overlooks those of the outer graph, so this folds
    // into a copy of its own.
    if (!blocks.zero_points.empty() &&
        editor_.GraphOf(node) != &editor_.model().graph) {
      blocks.zero_points = Compute(
          node, {"Reshape",
                 {blocks.zero_points, Constant(reader, "same_shape",
                                               Tensor::Vector(Shape{0, 0}))}});
    }
    blocks.Multiply(editor_, node, /*float_input=*/false);
  }

  Editor editor_;
  absl::flat_hash_map<std::string, Reader> readers_;  // By node.
  absl::flat_hash_map<std::string, std::string> constants_;
  absl::flat_hash_set<const Node*> prepared_;
};

std::optional<Tensor> Halved(const Tensor& constant) {
  if (constant.type() != DType::kFloat32 || constant.size() < kLeastHalved) {
    return std::nullopt;
  }
  Tensor halves = *Cast(constant, DType::kFloat16);
  const Tensor back = *Cast(halves, DType::kFloat32);
  const Powers powers =
      SumPowers(constant.values<float>(), back.values<float>());
  if (!(powers.error <= kMostHalvingNoise * powers.expected)) {
    return std::nullopt;
  }
  return halves;
}

// Such as the tables of a rotary embedding. A matrix that stays float is meant
// to.
void HalveConstants(Model& model, std::span<const WeightMatrix> matrices) {
  std::map<std::string, Tensor> halves;
  for (const auto& [name, constant] : model.constants) {
    if (std::ranges::count(matrices, constant.data(),
                           [](const WeightMatrix& matrix) {
                             return matrix.stored.data();
                           }) > 0) {
      continue;
    }
    if (const std::optional<Tensor> half = Halved(constant)) {
      halves[name] = *half;
    }
  }
  Editor editor(model);
  for (const auto& [name, half] : halves) {
    editor.ReplaceUses(
        name, editor.ComputeBefore(
                  model.graph.nodes.front(), absl::StrCat(name, "_float32"),
                  CastNode(DType::kFloat32,
                           {editor.AddConstant(absl::StrCat(name, "_float16"),
                                               half)})));
  }
}

}  // namespace

Model WithBlocks(const Layout& layout, size_t part,
                 std::span<const WeightMatrix> matrices, const Fitted& fitted,
                 bool halve) {
  Model model = layout.parts[part].source.model;
  // No kernel of a CPU takes it.
  WidenLazily(model, DType::kBfloat16);
  Writer(model, part, matrices, fitted).Write();
  RemoveDeadCode(model);
  if (halve) HalveConstants(model, matrices);
  RemoveDeadCode(model);
  return model;
}

}  // namespace quantd
