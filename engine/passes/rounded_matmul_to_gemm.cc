// Joins a MatMul of dequantized operands and the Add of its bias into a Gemm,
// between two Reshapes that keep their grids. Where every operator must round
// its output, the two would otherwise round twice.
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/graph/match.h"
#include "engine/passes/passes.h"

namespace quantd {
namespace {

// Adds a Q and a DQ of `value`, on the grid of another such node.
std::string RoundLike(const Node& pattern, const std::string& value,
                      const Node& reader, Editor& editor) {
  std::string result = value;
  for (const char* op : {"QuantizeLinear", "DequantizeLinear"}) {
    Node node{op,
              {result, pattern.inputs[1], pattern.inputs[2]},
              {editor.NewName(absl::StrCat(value, "_rounded"))}};
    result = editor.InsertBefore(reader, std::move(node)).outputs[0];
  }
  return result;
}

}  // namespace

void RoundedMatMulToGemm(Editor& editor) {
  const auto dequantizer = [&](const std::string& value) {
    const Node* node = editor.Producer(value);
    return node && node->Is("DequantizeLinear") ? node : nullptr;
  };
  editor.ForEach([&](const Node& product) {
    if (!product.Is("MatMul")) return;
    const Node* add = editor.SoleConsumer(product.outputs[0]);
    const Node* data = dequantizer(product.inputs[0]);
    const Node* weights = dequantizer(product.inputs[1]);
    if (!add || !add->Is("Add") || !data || !weights) return;
    const std::string bias = OtherInput(*add, product.outputs[0]);
    const Node* quantizer = editor.SoleConsumer(add->outputs[0]);
    const Tensor* matrix = editor.Constant(weights->inputs[0]);
    const std::optional<Shape> shape = editor.TypeOf(add->outputs[0]).shape;
    if (!matrix || matrix->rank() != 2 || !dequantizer(bias) ||
        !editor.Constant(dequantizer(bias)->inputs[0], DType::kInt32) ||
        !quantizer || !quantizer->Is("QuantizeLinear") || !shape ||
        std::ranges::count(*shape, -1) > 0) {
      return;
    }
    const auto reshape = [&](const std::string& value, const Shape& to) {
      return Node{"Reshape",
                  {value, editor.AddConstant("shape", Tensor::Vector(to))}};
    };
    const std::string rows = editor.ComputeBefore(
        *add, absl::StrCat(product.name, "_rows"),
        reshape(product.inputs[0], {-1, matrix->shape()[0]}));
    Node gemm{"Gemm",
              {RoundLike(*data, rows, *add, editor), product.inputs[1], bias}};
    const std::string sums = editor.ComputeBefore(
        *add, absl::StrCat(product.name, "_gemm"), std::move(gemm));
    editor.Fuse(std::vector{&product}, *add,
                reshape(RoundLike(*quantizer, sums, *add, editor), *shape));
  });
}

}  // namespace quantd
