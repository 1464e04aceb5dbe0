// Stores int8 weights two to a byte where they fit int4, as they are or over a
// multiplier for each block. Runtimes fold the nodes that unpack them at load
// time, so the weights keep their integer kernels.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <ranges>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/graph/cast_node.h"
#include "engine/graph/tensor_cast.h"
#include "engine/passes/passes.h"

namespace quantd {
namespace {

// Below this the nodes take more bytes than they save.
constexpr int64_t kMinElements = 256;
constexpr int64_t kBlock = 32;

bool FitsInt4(int value) { return value >= -8 && value <= 7; }

// The weights as int4, or as floats that are computed before the reader. Empty
// if 4 bits do not hold them.
std::string Pack(Editor& editor, const Node& reader, const std::string& name) {
  const Tensor& weights = *editor.Constant(name);
  std::vector<int8_t> codes = weights.ToVector<int8_t>();
  if (std::ranges::all_of(codes, FitsInt4)) {
    return editor.AddConstant(
        absl::StrCat(name, "_packed"),
        PackNibbles(DType::kInt4, weights.shape(), codes));
  }
  if (weights.size() % kBlock != 0) return "";
  std::vector<int8_t> multipliers;
  for (int64_t first = 0; first < weights.size(); first += kBlock) {
    const std::span<int8_t> block = std::span(codes).subspan(first, kBlock);
    const auto divides = [&](int multiplier) {
      return std::ranges::all_of(block, [&](int8_t value) {
        return value % multiplier == 0 && FitsInt4(value / multiplier);
      });
    };
    const auto choices = std::views::iota(1, 16);
    const auto multiplier = std::ranges::find_if(choices, divides);
    if (multiplier == choices.end()) return "";
    multipliers.push_back(static_cast<int8_t>(*multiplier));
    for (int8_t& code : block) code = static_cast<int8_t>(code / *multiplier);
  }
  // Long names would take much of what a small layer saves.
  const auto unpacked = [&](const char* hint, Tensor tensor) {
    return editor.ComputeBefore(
        reader, "floats",
        CastNode(DType::kFloat32,
                 {editor.AddConstant(hint, std::move(tensor))}));
  };
  const int64_t blocks = std::ssize(multipliers);
  const std::string products = editor.ComputeBefore(
      reader, "blocks",
      {"Mul",
       {unpacked("codes", PackNibbles(DType::kInt4, {blocks, kBlock}, codes)),
        unpacked("multipliers",
                 PackNibbles(DType::kUint4, {blocks, 1}, multipliers))}});
  return editor.ComputeBefore(
      reader, "weights",
      {"Reshape",
       {products,
        editor.AddConstant("shape", Tensor::Vector(weights.shape()))}});
}

}  // namespace

void PackFourBits(Editor& editor) {
  // A constant serves every graph, but a computed value only its own.
  std::map<std::pair<const Graph*, std::string>, std::string> packed;
  editor.ForEach([&](const Node& node) {
    const int position = node.Is("MatMulInteger") ? 1 : 0;
    const std::string& name = node.Input(position);
    const Tensor* weights = editor.Constant(name, DType::kInt8);
    if (!weights || weights->size() < kMinElements) return;
    const bool is_plain =
        std::ranges::all_of(weights->values<int8_t>(), FitsInt4);
    std::string& value =
        packed[{is_plain ? nullptr : editor.GraphOf(node), name}];
    if (value.empty()) value = Pack(editor, node, name);
    if (value.empty()) return;
    if (node.Is("Cast")) return editor.SetInput(node, position, value);
    Node cast = CastNode(DType::kInt8, {value});
    cast.outputs = {editor.NewName(absl::StrCat(name, "_unpacked"))};
    editor.SetInput(node, position,
                    editor.InsertBefore(node, std::move(cast)).outputs[0]);
  });
}

}  // namespace quantd
