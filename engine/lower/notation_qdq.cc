#include <map>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/encoding/encoding.h"
#include "engine/graph/tensor_cast.h"
#include "engine/lower/integer/emitter.h"
#include "engine/lower/notation.h"
#include "engine/lower/packed_blocks.h"
#include "engine/lower/stored_weights.h"
#include "engine/runtime/value.h"

namespace quantd {
namespace {

Tensor Filled(DType type, const Shape& shape, int64_t value) {
  if (value == 0) return Tensor::Zeros(shape, type);
  return *Cast(Tensor::Of(shape, std::vector(ElementCount(shape), value)),
               type);
}

class QdqNotation : public Notation {
 public:
  QdqNotation(Editor& editor, const Target& target)
      : editor_(editor), target_(target) {}

  std::vector<Node> Round(const std::string& from, const Grid& grid,
                          Bounds clamp, const std::string& to) override {
    std::vector<Node> nodes;
    std::string value = from;
    const auto then = [&](const char* op, std::vector<std::string> parameters,
                          std::string_view suffix) {
      parameters.insert(parameters.begin(), value);
      value = editor_.NewName(absl::StrCat(grid.name, suffix));
      nodes.push_back({op, std::move(parameters), {value}});
    };
    const auto clip = [&](Tensor low, Tensor high) {
      then(
          "Clip",
          {editor_.AddConstant(absl::StrCat(grid.name, "_low"), std::move(low)),
           editor_.AddConstant(absl::StrCat(grid.name, "_high"),
                               std::move(high))},
          "_clipped");
    };
    const IntegerRange used = grid.UsedRange(clamp);
    const IntegerRange held = RangeOf(grid.type);
    // A symmetric grid may reach the type's one spare value, as in all
    // runtimes.
    const bool narrower = used.min > held.min + 1 || used.max < held.max;
    // Between Q and DQ a Clip leaves ONNX Runtime's fusions on both sides
    // whole. Other runtimes need the two side by side.
    const bool clips_integers =
        target_.in_onnx_runtime && BitWidth(grid.type) == 8;
    if (narrower && !clips_integers) {
      const auto real = [&](int64_t integer) {
        return Tensor::Scalar((integer - grid.zero_point) * grid.scales[0]);
      };
      clip(real(used.min), real(used.max));
    }
    then("QuantizeLinear", Parameters(grid), "_quantized");
    if (narrower && clips_integers) {
      clip(Filled(grid.type, {}, used.min), Filled(grid.type, {}, used.max));
    }
    nodes.push_back(Dequantize(value, grid, to));
    return nodes;
  }

  std::string Weights(const Node& reader, const Tensor& floats,
                      const Grid& grid,
                      std::span<const float> factors) override {
    return editor_
        .InsertBefore(reader, Dequantize(Integers(floats, grid, factors), grid,
                                         editor_.NewName(absl::StrCat(
                                             grid.name, "_dequantized"))))
        .outputs[0];
  }

  std::string StoredWeights(const Node& reader, const Tensor& floats,
                            const Grid& grid) override {
    const std::string scales = Scales(grid, floats.shape());
    return ExpandWeights(editor_, reader, Integers(floats, grid, {}),
                         ScaleOfEachInput(reader, scales, grid, floats.shape(),
                                          1 - grid.axis.value_or(0)));
  }

  void Blocks(const Node& product, const Grid& grid,
              bool float_input) override {
    const Tensor& floats = *editor_.Constant(product.inputs[1]);
    if (!target_.TakesOnlyQdq()) {
      return Packed(floats, grid).Multiply(editor_, product, float_input);
    }
    std::string& codes = integers_[{floats.data(), grid, {}}];
    if (codes.empty()) {
      codes = editor_.AddConstant(
          absl::StrCat(grid.name, "_quantized"),
          PackNibbles(DType::kInt4, floats.shape(),
                      grid.Quantize(floats).values<int8_t>()));
    }
    editor_.SetInput(
        product, 1,
        editor_.ComputeBefore(product, absl::StrCat(grid.name, "_dequantized"),
                              {"DequantizeLinear",
                               {codes, Scales(grid, floats.shape())},
                               {},
                               {{"axis", int64_t{1 - *grid.axis}},
                                {"block_size", grid.block_size}}}));
  }

  std::string Bias(const Node& reader, const std::string& name,
                   const Tensor& floats,
                   const std::vector<float>& scales) override {
    const Tensor steps =
        scales.size() == 1 ? Tensor::Scalar(scales[0]) : Tensor::Vector(scales);
    return editor_.ComputeBefore(
        reader, absl::StrCat(name, "_dequantized"),
        {"DequantizeLinear",
         {editor_.AddConstant(absl::StrCat(name, "_quantized"),
                              QuantizeBias(floats, scales)),
          editor_.AddConstant(absl::StrCat(name, "_scale"), steps)},
         {},
         {{"axis", int64_t{0}}}});
  }

  // The pattern that ONNX Runtime turns into DynamicQuantizeMatMul.
  void Dynamic(const Node& product, const Grid& weights) override {
    const std::vector<std::string> data = RoundDynamically(editor_, product);
    Tensor integers = weights.Quantize(*editor_.Constant(product.inputs[1]));
    if (product.Get<int64_t>("transB", 0) != 0) {
      integers = TransposedMatrix(integers);
    }
    const std::vector<std::string>& parameters = Parameters(weights);
    const std::string scales = editor_.ComputeBefore(
        product, absl::StrCat(product.outputs[0], "_scale"),
        {"Mul", {data[1], parameters[0]}});
    const Node add_bias{"Add", {product.Input(2)}};
    editor_.Fuse({}, product,
                 {"MatMulInteger",
                  {data[0],
                   editor_.AddConstant(absl::StrCat(weights.name, "_quantized"),
                                       integers),
                   data[2], parameters[1]}});
    const Node& cast = editor_.Append(product, "_sums", ToFloat());
    const Node& scaled = editor_.Append(cast, "_unscaled", {"Mul", {scales}});
    if (!add_bias.inputs[0].empty()) {
      editor_.Append(scaled, "_product", add_bias);
    }
  }

  // The table is never expanded: only the rows looked up are.
  void Lookup(const Node& gather, const Grid& grid) override {
    const auto look_up = [&](const std::string& table) {
      return editor_
          .InsertBefore(gather,
                        {"Gather",
                         {table, gather.inputs[1]},
                         {editor_.NewName(absl::StrCat(table, "_rows"))}})
          .outputs[0];
    };
    const Tensor& table = *editor_.Constant(gather.inputs[0]);
    if (grid.HasPackedBlocks()) {
      return Packed(table, grid).LookUp(editor_, gather);
    }
    const std::string rows = look_up(Integers(table, grid, {}));
    std::string scales = Scales(grid, table.shape());
    if (grid.axis) {
      scales =
          ScaleOfEachInput(gather, look_up(scales), grid, table.shape(), -1);
    }
    editor_.Fuse({}, gather,
                 {"Mul",
                  {editor_.ComputeBefore(gather, absl::StrCat(rows, "_float"),
                                         ToFloat({rows})),
                   scales}});
  }

 private:
  // The scale and the zero point, as inputs of a Q or a DQ.
  const std::vector<std::string>& Parameters(const Grid& grid) {
    std::vector<std::string>& names = parameters_[grid];
    if (!names.empty()) return names;
    const Shape shape = grid.axis ? Shape{std::ssize(grid.scales)} : Shape{};
    names = {editor_.AddConstant(absl::StrCat(grid.name, "_scale"),
                                 Tensor::Of(shape, grid.scales)),
             editor_.AddConstant(absl::StrCat(grid.name, "_zero_point"),
                                 Filled(grid.type, shape, grid.zero_point))};
    return names;
  }

  Node Dequantize(const std::string& integers, const Grid& grid,
                  const std::string& to) {
    const std::vector<std::string>& parameters = Parameters(grid);
    Node node{
        "DequantizeLinear", {integers, parameters[0], parameters[1]}, {to}};
    if (grid.axis) node.attributes["axis"] = int64_t{*grid.axis};
    return node;
  }

  // Layers that share weights and agree on their grid share the integers too.
  const std::string& Integers(const Tensor& floats, const Grid& grid,
                              std::span<const float> factors) {
    std::string& name =
        integers_[{floats.data(), grid, {factors.begin(), factors.end()}}];
    if (name.empty()) {
      name = editor_.AddConstant(absl::StrCat(grid.name, "_quantized"),
                                 grid.Quantize(floats, factors));
    }
    return name;
  }

  const PackedBlocks& Packed(const Tensor& floats, const Grid& grid) {
    std::optional<PackedBlocks>& packed = packed_[{floats.data(), grid}];
    if (!packed) {
      packed = PackedBlocks::Add(editor_, grid.Quantize(floats), grid);
    }
    return *packed;
  }

  // A constant that broadcasts against the weights, unless they have blocks.
  std::string Scales(const Grid& grid, const Shape& weights) {
    Shape shape = grid.ShapeOfScales(weights);
    if (shape.size() == 1) {
      shape = AlongAxis(shape[0], *grid.axis, static_cast<int>(weights.size()));
    }
    return editor_.AddConstant(absl::StrCat(grid.name, "_scale"),
                               Tensor::Of(std::move(shape), grid.scales));
  }

  // Repeats the scale of each block along `axis`, if there are blocks.
  std::string ScaleOfEachInput(const Node& reader, const std::string& scales,
                               const Grid& grid, const Shape& weights,
                               int64_t axis) {
    if (grid.block_size == 0) return scales;
    std::vector<int32_t> blocks(weights[1 - *grid.axis]);
    for (size_t i = 0; i < blocks.size(); ++i) {
      blocks[i] = static_cast<int32_t>(i / grid.block_size);
    }
    return editor_.ComputeBefore(
        reader, absl::StrCat(scales, "_repeated"),
        {"Gather",
         {scales, editor_.AddConstant(absl::StrCat(grid.name, "_blocks"),
                                      Tensor::Vector(blocks))},
         {},
         {{"axis", axis}}});
  }

  Editor& editor_;
  const Target& target_;
  std::map<Grid, std::vector<std::string>> parameters_;
  std::map<std::tuple<const void*, Grid, std::vector<float>>, std::string>
      integers_;
  std::map<std::pair<const void*, Grid>, std::optional<PackedBlocks>> packed_;
};

}  // namespace

std::vector<std::string> RoundDynamically(Editor& editor, const Node& reader) {
  Node node{"DynamicQuantizeLinear", {reader.inputs[0]}};
  for (const char* suffix : {"_quantized", "_scale", "_zero_point"}) {
    node.outputs.push_back(editor.NewName(reader.inputs[0] + suffix));
  }
  return editor.InsertBefore(reader, std::move(node)).outputs;
}

std::unique_ptr<Notation> MakeQdqNotation(Editor& editor,
                                          const Target& target) {
  return std::make_unique<QdqNotation>(editor, target);
}

}  // namespace quantd
