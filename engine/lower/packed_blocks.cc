#include "engine/lower/packed_blocks.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/runtime/value.h"

namespace quantd {
namespace {

constexpr int kNibbleZeroPoint = 8;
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
      return (i < inputs ? row[i] : 0) + kNibbleZeroPoint;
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
  std::vector<std::string> operands = {product.inputs[0], bytes, scales};
  if (!zero_points.empty()) operands.push_back(zero_points);
  editor.Fuse({}, product,
              {.op = "MatMulNBits",
               .inputs = std::move(operands),
               .attributes = {{"K", inputs},
                              {"N", outputs},
                              {"bits", bits},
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
  const int64_t count = (inputs + block_size - 1) / block_size;
  // The numbers in the looked-up rows of `packed`, on one more axis.
  const auto unpack = [&](const std::string& packed, int zero) {
    std::vector<float> numbers;
    for (int byte = 0; byte < 256; ++byte) {
      for (int shift = 0; shift < 8; shift += bits) {
        numbers.push_back(
            static_cast<float>(((byte >> shift) & ((1 << bits) - 1)) - zero));
      }
    }
    const std::string rows =
        compute({"Cast",
                 {compute({"Gather", {packed, ids}})},
                 {},
                 {{"to", static_cast<int64_t>(DType::kInt32)}}});
    const Tensor table = Tensor::Of({256, 8 / bits}, numbers);
    return compute({"Gather", {editor.AddConstant("nibbles", table), rows}});
  };
  std::string steps = unpack(bytes, zero_points.empty() ? 1 << (bits - 1) : 0);
  if (!zero_points.empty()) {
    const std::string column =
        compute({"Concat",
                 {compute({"Shape", {ids}}), list({count + (count % 2), 1, 1})},
                 {},
                 {{"axis", int64_t{0}}}});
    const std::string padded = compute({"Reshape",
                                        {unpack(zero_points, 0), column},
                                        {},
                                        {{"allowzero", int64_t{1}}}});
    steps = compute(
        {"Sub",
         {steps,
          compute({"Slice", {padded, list({0}), list({count}), list({-3})}})}});
  }
  const std::string looked_up = compute({"Gather", {scales, ids}});
  const std::string blocks = compute(
      {"Mul", {steps, compute({"Unsqueeze", {looked_up, list({-2, -1})}})}});
  const int64_t padded = count * block_size;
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
