#include "engine/lower/packed_blocks.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/runtime/value.h"

namespace quantd {
namespace {

constexpr int kZeroPoint = 8;
// Values of accuracy_level. Left to a fusion, it would vary with the runtime.
constexpr int64_t kFloatInput = 1;
constexpr int64_t kRoundedInput = 4;

}  // namespace

PackedBlocks PackedBlocks::Add(Editor& editor, const Tensor& integers,
                               const Grid& grid) {
  const auto by_output = [&](const Tensor& matrix) {
    return grid.axis == 0 ? matrix : TransposedMatrix(matrix);
  };
  const Tensor rows = by_output(integers);
  const Tensor scales =
      by_output(Tensor::Of(grid.ShapeOfScales(integers.shape()), grid.scales));
  const int64_t outputs = rows.shape()[0];
  const int64_t inputs = rows.shape()[1];
  const int64_t block_size = grid.block_size;
  Tensor packed = Tensor::Allocate(
      DType::kUint8, {outputs, scales.shape()[1], block_size / 2});
  uint8_t* to = packed.mutable_values<uint8_t>().data();
  for (int64_t output = 0; output < outputs; ++output) {
    const auto row = rows.values<int8_t>().subspan(output * inputs, inputs);
    const auto nibble = [&](int64_t i) {
      return (i < inputs ? row[i] : 0) + kZeroPoint;
    };
    for (int64_t i = 0; i < scales.shape()[1] * block_size; i += 2) {
      *to++ = static_cast<uint8_t>(nibble(i) | (nibble(i + 1) << 4));
    }
  }
  return {
      editor.AddConstant(absl::StrCat(grid.name, "_packed"), std::move(packed)),
      editor.AddConstant(absl::StrCat(grid.name, "_scale"), scales), outputs,
      inputs, block_size};
}

void PackedBlocks::Multiply(Editor& editor, const Node& product,
                            bool float_input) const {
  std::string bias = product.Input(2);
  editor.ImportDomain(kRuntimeDomain);
  editor.Fuse({}, product,
              {.op = "MatMulNBits",
               .inputs = {product.inputs[0], bytes, scales},
               .attributes = {{"K", inputs},
                              {"N", outputs},
                              {"bits", int64_t{4}},
                              {"block_size", block_size},
                              {"accuracy_level",
                               float_input ? kFloatInput : kRoundedInput}},
               .domain = kRuntimeDomain});
  if (!bias.empty()) {
    editor.Append(product, "_product", {"Add", {std::move(bias)}});
  }
}

void PackedBlocks::LookUp(Editor& editor, const Node& gather) const {
  const std::string ids = gather.inputs[1];
  const auto compute = [&](Node node) {
    node.outputs = {
        editor.NewName(absl::StrCat(gather.outputs[0], "_", node.op))};
    return editor.InsertBefore(gather, std::move(node)).outputs[0];
  };
  const auto list = [&](const Shape& values) {
    return editor.AddConstant(absl::StrCat(gather.name, "_sizes"),
                              Tensor::Vector(values));
  };
  // The two weights that each byte stands for.
  std::vector<float> pairs;
  for (int byte = 0; byte < 256; ++byte) {
    pairs.push_back(static_cast<float>((byte & 0xF) - kZeroPoint));
    pairs.push_back(static_cast<float>((byte >> 4) - kZeroPoint));
  }
  const std::string rows =
      compute({"Cast",
               {compute({"Gather", {bytes, ids}})},
               {},
               {{"to", static_cast<int64_t>(DType::kInt32)}}});
  const std::string steps = compute(
      {"Gather",
       {editor.AddConstant("nibbles", Tensor::Of({256, 2}, pairs)), rows}});
  const std::string looked_up = compute({"Gather", {scales, ids}});
  const std::string blocks = compute(
      {"Mul", {steps, compute({"Unsqueeze", {looked_up, list({-2, -1})}})}});
  const int64_t padded = (inputs + block_size - 1) / block_size * block_size;
  const std::string ids_shape = compute({"Shape", {ids}});
  const std::string shape = compute(
      {"Concat", {ids_shape, list({padded})}, {}, {{"axis", int64_t{0}}}});
  Node reshape{"Reshape", {blocks, shape}, {}, {{"allowzero", int64_t{1}}}};
  if (padded == inputs) return editor.Fuse({}, gather, std::move(reshape));
  editor.Fuse(
      {}, gather,
      {"Slice",
       {compute(std::move(reshape)), list({0}), list({inputs}), list({-1})}});
}

}  // namespace quantd
