#include "engine/lower/stored_weights.h"

#include "absl/strings/str_cat.h"
#include "engine/encoding/encoding.h"
#include "engine/lower/float_guard.h"

namespace quantd {
namespace {

bool ReadsEightBits(const GraphIndex& index, const Node& product) {
  const Node* source = DequantizerOf(index, product.inputs[0]);
  // Without a zero point, a QuantizeLinear gives uint8.
  return source && (source->Input(2).empty() ||
                    BitWidth(index.TypeOf(source->Input(2)).element) <= 8);
}

}  // namespace

std::string ExpandWeights(Editor& editor, const Node& reader,
                          const std::string& integers,
                          const std::string& scales,
                          const std::string& zero_points) {
  const auto compute = [&](const char* suffix, Node node) {
    return editor.ComputeBefore(reader, absl::StrCat(integers, suffix),
                                std::move(node));
  };
  std::string floats = compute("_float", ToFloat({integers}));
  // It changes nothing, but some runtimes fuse a bare Cast as they do a DQ.
  if (IsMatrixProduct(reader)) floats = compute("_whole", {"Round", {floats}});
  if (!zero_points.empty()) {
    floats =
        compute("_centred",
                {"Sub", {floats, compute("_zero", ToFloat({zero_points}))}});
  }
  return compute("_expanded", {"Mul", {floats, scales}});
}

bool ExpandWeightsOfFloatProduct(Editor& editor, const Node& product) {
  const Node* source =
      IsMatrixProduct(product) ? editor.Producer(product.inputs[1]) : nullptr;
  // Training leaves a linear layer's weights so.
  const Node* transpose = source && source->Is("Transpose") ? source : nullptr;
  if (transpose) source = editor.Producer(transpose->inputs[0]);
  if (!source || !source->Is("DequantizeLinear") ||
      source->Get<int64_t>("block_size", 0) != 0 ||
      ReadsEightBits(editor, product)) {
    return false;
  }
  const Tensor* integers = editor.Constant(source->inputs[0]);
  const Tensor* scales = editor.Constant(source->inputs[1], DType::kFloat32);
  const Tensor* zero_points = editor.Constant(source->Input(2));
  if (!integers || integers->rank() == 0 || !scales ||
      (!zero_points && !source->Input(2).empty())) {
    return false;
  }
  const int rank = integers->rank();
  const int axis =
      static_cast<int>((source->Get<int64_t>("axis", 1) + rank) % rank);
  const auto broadcast = [&](const Tensor& values, size_t position) {
    return editor.AddConstant(
        source->inputs[position],
        values.Reshaped(values.size() == 1
                            ? Shape()
                            : AlongAxis(values.size(), axis, rank)));
  };
  const bool is_centred =
      !zero_points ||
      zero_points->bytes().find_first_not_of('\0') == std::string_view::npos;
  const std::string steps = broadcast(*scales, 1);
  std::string floats =
      ExpandWeights(editor, product, source->inputs[0], steps,
                    is_centred ? "" : broadcast(*zero_points, 2));
  if (transpose) {
    floats = editor.ComputeBefore(
        product, absl::StrCat(floats, "_transposed"),
        {"Transpose", {floats}, {}, transpose->attributes});
  }
  editor.SetInput(product, 1, floats);
  return true;
}

}  // namespace quantd
