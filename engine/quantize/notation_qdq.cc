#include <map>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/graph/tensor_cast.h"
#include "engine/quantize/grids.h"
#include "engine/quantize/notation.h"
#include "engine/runtime/value.h"

namespace quantd {
namespace {

Tensor Filled(v1::DataType type, const Shape& shape, int64_t value) {
  return *Cast(Tensor::Of(shape, std::vector(ElementCount(shape), value)),
               static_cast<DType>(type));
}

Node ToFloat(std::vector<std::string> inputs = {}) {
  return {"Cast",
          std::move(inputs),
          {},
          {{"to", static_cast<int64_t>(DType::kFloat32)}}};
}

class QdqNotation : public Notation {
 public:
  QdqNotation(Editor& editor, const Rules& rules)
      : editor_(editor), rules_(rules) {}

  std::vector<Node> Round(const std::string& from, const v1::TensorPlan& grid,
                          Bounds clamp, const std::string& to) override {
    std::vector<Node> nodes;
    std::string value = from;
    const auto then = [&](const char* op, std::vector<std::string> parameters,
                          std::string_view suffix) {
      parameters.insert(parameters.begin(), value);
      value = editor_.NewName(absl::StrCat(grid.name(), suffix));
      nodes.push_back({op, std::move(parameters), {value}});
    };
    const auto clip = [&](Tensor low, Tensor high) {
      then("Clip",
           {editor_.AddConstant(absl::StrCat(grid.name(), "_low"),
                                std::move(low)),
            editor_.AddConstant(absl::StrCat(grid.name(), "_high"),
                                std::move(high))},
           "_clipped");
    };
    const IntegerRange used = UsedRange(grid, clamp);
    const IntegerRange held = RangeOf(grid.type());
    // A symmetric grid may reach the type's one spare value, as in all
    // runtimes.
    const bool narrower = used.min > held.min + 1 || used.max < held.max;
    // Between Q and DQ a Clip leaves ONNX Runtime's fusions on both sides
    // whole. Other runtimes need the two side by side.
    const bool clips_integers =
        rules_.kernels == Kernels::kOnnxRuntime && BitsOf(grid.type()) == 8;
    if (narrower && !clips_integers) {
      const auto real = [&](int64_t integer) {
        return Tensor::Scalar((integer - grid.zero_point()) * grid.scales(0));
      };
      clip(real(used.min), real(used.max));
    }
    then("QuantizeLinear", Parameters(grid), "_quantized");
    if (narrower && clips_integers) {
      clip(Filled(grid.type(), {}, used.min),
           Filled(grid.type(), {}, used.max));
    }
    nodes.push_back(Dequantize(value, grid, to));
    return nodes;
  }

  std::string Weights(const Node& reader, const Tensor& floats,
                      const v1::TensorPlan& grid,
                      std::span<const float> factors) override {
    return editor_
        .InsertBefore(reader, Dequantize(Integers(floats, grid, factors), grid,
                                         editor_.NewName(absl::StrCat(
                                             grid.name(), "_dequantized"))))
        .outputs[0];
  }

  // Cast and Mul, since runtimes fold those at load time but not a DQ. Blocks
  // need a DQ, which ONNX Runtime turns into MatMulNBits.
  std::string StoredWeights(const Node& reader, const Tensor& floats,
                            const v1::TensorPlan& grid) override {
    if (grid.block_size() > 0) {
      return editor_.ComputeBefore(
          reader, absl::StrCat(grid.name(), "_dequantized"),
          {"DequantizeLinear",
           {Integers(floats, grid, {}),
            editor_.AddConstant(
                absl::StrCat(grid.name(), "_scale"),
                ScalesAs(ShapeOfScales(floats.shape(), grid), grid))},
           {},
           {{"axis", int64_t{1 - grid.axis()}},
            {"block_size", int64_t{grid.block_size()}}}});
    }
    return editor_.ComputeBefore(reader,
                                 absl::StrCat(grid.name(), "_dequantized"),
                                 Scaled(reader, Integers(floats, grid, {}),
                                        Scales(grid, floats.rank())));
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
  void Dynamic(const Node& product, const v1::TensorPlan& weights) override {
    const std::vector<std::string> data = RoundDynamically(editor_, product);
    Tensor integers =
        QuantizeWeights(*editor_.Constant(product.inputs[1]), weights);
    if (product.Get<int64_t>("transB", 0) != 0) {
      integers = Value{integers.Reshaped(
                           {1, integers.shape()[0], integers.shape()[1]})}
                     .ChannelsLast();
      integers = integers.Reshaped({integers.shape()[1], integers.shape()[2]});
    }
    const std::vector<std::string>& parameters = Parameters(weights);
    const std::string scales = editor_.ComputeBefore(
        product, absl::StrCat(product.outputs[0], "_scale"),
        {"Mul", {data[1], parameters[0]}});
    const Node add_bias{"Add", {product.Input(2)}};
    editor_.Fuse({}, product,
                 {"MatMulInteger",
                  {data[0],
                   editor_.AddConstant(
                       absl::StrCat(weights.name(), "_quantized"), integers),
                   data[2], parameters[1]}});
    const Node& cast = editor_.Append(product, "_sums", ToFloat());
    const Node& scaled = editor_.Append(cast, "_unscaled", {"Mul", {scales}});
    if (!add_bias.inputs[0].empty()) {
      editor_.Append(scaled, "_product", add_bias);
    }
  }

  // The table is never expanded: only the rows looked up are.
  void Lookup(const Node& gather, const v1::TensorPlan& grid) override {
    const auto look_up = [&](const std::string& table) {
      return editor_
          .InsertBefore(gather,
                        {"Gather",
                         {table, gather.inputs[1]},
                         {editor_.NewName(absl::StrCat(table, "_rows"))}})
          .outputs[0];
    };
    const Tensor& table = *editor_.Constant(gather.inputs[0]);
    const std::string rows = look_up(Integers(table, grid, {}));
    const std::string scales = Scales(grid, table.rank());
    editor_.Fuse(
        {}, gather,
        Scaled(gather, rows, grid.has_axis() ? look_up(scales) : scales));
  }

 private:
  // The scale and the zero point, as inputs of a Q or a DQ.
  const std::vector<std::string>& Parameters(const v1::TensorPlan& grid) {
    std::vector<std::string>& names = parameters_[grid.SerializeAsString()];
    if (!names.empty()) return names;
    const Shape shape = grid.has_axis() ? Shape{grid.scales_size()} : Shape{};
    names = {
        editor_.AddConstant(absl::StrCat(grid.name(), "_scale"),
                            ScalesAs(shape, grid)),
        editor_.AddConstant(absl::StrCat(grid.name(), "_zero_point"),
                            Filled(grid.type(), shape, grid.zero_point()))};
    return names;
  }

  Node Dequantize(const std::string& integers, const v1::TensorPlan& grid,
                  const std::string& to) {
    const std::vector<std::string>& parameters = Parameters(grid);
    Node node{
        "DequantizeLinear", {integers, parameters[0], parameters[1]}, {to}};
    if (grid.has_axis()) node.attributes["axis"] = int64_t{grid.axis()};
    return node;
  }

  // Layers that share weights and agree on their grid share the integers too.
  const std::string& Integers(const Tensor& floats, const v1::TensorPlan& grid,
                              std::span<const float> factors) {
    std::string& name = integers_[{floats.data(),
                                   grid.SerializeAsString(),
                                   {factors.begin(), factors.end()}}];
    if (name.empty()) {
      name = editor_.AddConstant(absl::StrCat(grid.name(), "_quantized"),
                                 QuantizeWeights(floats, grid, factors));
    }
    return name;
  }

  static Tensor ScalesAs(Shape shape, const v1::TensorPlan& grid) {
    return Tensor::Of<float>(std::move(shape),
                             {grid.scales().begin(), grid.scales().end()});
  }

  // A constant that broadcasts against weights of this rank.
  std::string Scales(const v1::TensorPlan& grid, int rank) {
    return editor_.AddConstant(
        absl::StrCat(grid.name(), "_scale"),
        ScalesAs(grid.has_axis()
                     ? AlongAxis(grid.scales_size(), grid.axis(), rank)
                     : Shape{},
                 grid));
  }

  Node Scaled(const Node& reader, const std::string& integers,
              const std::string& scales) {
    return {"Mul",
            {editor_.ComputeBefore(reader, absl::StrCat(integers, "_float"),
                                   ToFloat({integers})),
             scales}};
  }

  Editor& editor_;
  const Rules rules_;
  std::map<std::string, std::vector<std::string>> parameters_;
  std::map<std::tuple<const void*, std::string, std::vector<float>>,
           std::string>
      integers_;
};

}  // namespace

std::vector<std::string> RoundDynamically(Editor& editor, const Node& reader) {
  Node node{"DynamicQuantizeLinear", {reader.inputs[0]}};
  for (const char* suffix : {"_quantized", "_scale", "_zero_point"}) {
    node.outputs.push_back(editor.NewName(reader.inputs[0] + suffix));
  }
  return editor.InsertBefore(reader, std::move(node)).outputs;
}

std::unique_ptr<Notation> MakeQdqNotation(Editor& editor, const Rules& rules) {
  return std::make_unique<QdqNotation>(editor, rules);
}

}  // namespace quantd
