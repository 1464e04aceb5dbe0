// Activations become Div, Round, Clip and Mul. Constants are stored as the
// floats that their integers stand for.
#include <cmath>

#include "absl/strings/str_cat.h"
#include "engine/encoding/encoding.h"
#include "engine/graph/cast_node.h"
#include "engine/lower/notation.h"

namespace quantd {
namespace {

class SimulatedNotation : public Notation {
 public:
  explicit SimulatedNotation(Editor& editor) : editor_(editor) {}

  std::vector<Node> Round(const std::string& from, const Grid& grid,
                          Bounds clamp, const std::string& to) override {
    const auto value = [&](std::string_view suffix) {
      return editor_.NewName(absl::StrCat(grid.name, suffix));
    };
    const auto constant = [&](std::string_view suffix, auto number) {
      return editor_.AddConstant(absl::StrCat(grid.name, suffix),
                                 Tensor::Scalar(static_cast<float>(number)));
    };
    const IntegerRange used = grid.UsedRange(clamp);
    const std::string scale = constant("_scale", grid.scales[0]);
    const std::string steps = value("_steps");
    const std::string rounded = value("_rounded");
    const std::string clipped = value("_clipped");
    if (grid.IsFloat8()) {
      return {{"Div", {from, scale}, {steps}},
              CastNode(DType::kFloat8, {steps}, {rounded}),
              CastNode(DType::kFloat32, {rounded}, {clipped}),
              {"Mul", {clipped, scale}, {to}}};
    }
    return {{"Div", {from, scale}, {steps}},
            {"Round", {steps}, {rounded}},
            {"Clip",
             {rounded, constant("_low", used.min - grid.zero_point),
              constant("_high", used.max - grid.zero_point)},
             {clipped}},
            {"Mul", {clipped, scale}, {to}}};
  }

  std::string Weights(const Node&, const Tensor& floats, const Grid& grid,
                      std::span<const float> factors) override {
    return editor_.AddConstant(absl::StrCat(grid.name, "_rounded"),
                               grid.Dequantize(grid.Quantize(floats, factors)));
  }

  std::string StoredWeights(const Node& reader, const Tensor& floats,
                            const Grid& grid) override {
    return Weights(reader, floats, grid, {});
  }

  std::string Bias(const Node&, const std::string& name, const Tensor& floats,
                   const std::vector<float>& scales) override {
    std::vector<float> bias = floats.ToVector<float>();
    for (size_t i = 0; i < bias.size(); ++i) {
      const double scale = scales[i % scales.size()];
      bias[i] = static_cast<float>(std::nearbyint(bias[i] / scale) * scale);
    }
    return editor_.AddConstant(absl::StrCat(name, "_rounded"),
                               Tensor::Of(floats.shape(), bias));
  }

  void Dynamic(const Node& product, const Grid& weights) override {
    const std::vector<std::string> rounded = RoundDynamically(editor_, product);
    editor_.SetInput(
        product, 0,
        editor_.ComputeBefore(product,
                              absl::StrCat(product.inputs[0], "_dequantized"),
                              {"DequantizeLinear", rounded}));
    editor_.SetInput(
        product, 1,
        StoredWeights(product, *editor_.Constant(product.inputs[1]), weights));
  }

  // The input is rounded only where that adds next to nothing.
  void Blocks(const Node& product, const Grid& grid, bool) override {
    editor_.SetInput(
        product, 1,
        StoredWeights(product, *editor_.Constant(product.inputs[1]), grid));
  }

  void Lookup(const Node& gather, const Grid& grid) override {
    editor_.SetInput(
        gather, 0,
        StoredWeights(gather, *editor_.Constant(gather.inputs[0]), grid));
  }

 private:
  Editor& editor_;
};

}  // namespace

std::unique_ptr<Notation> MakeSimulatedNotation(Editor& editor) {
  return std::make_unique<SimulatedNotation>(editor);
}

}  // namespace quantd
