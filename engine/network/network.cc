#include "engine/network/network.h"

#include "absl/status/status_macros.h"
#include "engine/base/invalid.h"
#include "engine/config/options.h"
#include "engine/graph/equal_constants.h"
#include "engine/graph/operator_names.h"
#include "engine/runtime/conv_geometry.h"

namespace quantd {
namespace {

// Prepare turns some MatMul nodes into Gemm, so one name covers both.
bool NamesLayer(std::string_view name, const Node& node) {
  return IsMatrixProduct(node)
             ? NamesOperator(name, {"MatMul"}) || NamesOperator(name, {"Gemm"})
             : NamesOperator(name, node);
}

// TVM's ways to leave layers out. It sees the layers in running order.
class Skipper {
 public:
  Skipper(const GraphIndex& index, const v1::Options& options)
      : index_(index), options_(options) {}

  // The reason to leave the next layer in float, or empty.
  std::string_view Next(const Layer& layer) {
    const Node& node = *layer.node;
    const bool listed =
        node.Is("Conv") && index_.RankOf(node.inputs[1]) == 4 &&
        std::ranges::count(options_.skip_conv_layers().values(), convs_++) > 0;
    if (listed) return "skip_conv_layers lists it";
    if (options_.skip_dense_layer() && IsMatrixProduct(node) &&
        (node.Is("Gemm") || index_.RankOf(node.inputs[1]) == 2) &&
        !layer.weights.empty()) {
      return "skip_dense_layer is set";
    }
    if (stopped_) return "stop_after_global_pool is set";
    if (options_.has_debug_enabled_ops() &&
        std::ranges::none_of(
            options_.debug_enabled_ops().values(),
            [&](const std::string& name) { return NamesLayer(name, node); })) {
      return "debug_enabled_ops does not list it";
    }
    NoteQuantized(layer);
    return "";
  }

  // The default, [0], also suits a model without convolutions.
  absl::Status Finish() const {
    for (const uint32_t index : options_.skip_conv_layers().values()) {
      if (index == 0 || index < convs_) continue;
      return Invalid("option skip_conv_layers lists ", index,
                     ", but the model has ", convs_,
                     " two-dimensional convolutions, counted from 0");
    }
    return absl::OkStatus();
  }

 private:
  void NoteQuantized(const Layer& layer) {
    const bool reads_integers = std::ranges::any_of(
        layer.node->inputs,
        [&](const std::string& input) { return integers_.contains(input); });
    if (reads_integers && layer.node->Is("GlobalAveragePool")) {
      stopped_ = options_.stop_after_global_pool();
    }
    const bool is_clamp = layer.node->Is("Relu") || layer.node->Is("Clip");
    if (layer.role == Role::kProduct ||
        (reads_integers && (layer.obstacle.empty() || is_clamp))) {
      integers_.insert(layer.output());
    }
  }

  const GraphIndex& index_;
  const v1::Options& options_;
  uint32_t convs_ = 0;
  absl::flat_hash_set<std::string> integers_;
  bool stopped_ = false;
};

// Also sets each layer's `shares_weights`.
std::vector<Tie> FindTies(const GraphIndex& index, std::span<Layer> layers) {
  const std::map<std::string, Original> copies = FindCopies(index.model());
  std::map<std::string, Tie> by_original;
  for (size_t i = 0; i < layers.size(); ++i) {
    Layer& layer = layers[i];
    if (layer.weights.size() != 1) continue;
    const std::string& name = layer.node->inputs[layer.weights[0].position];
    layer.shares_weights = index.Consumers(name).size() > 1;
    const auto copy = copies.find(name);
    by_original[copy == copies.end() ? name : copy->second.name].push_back(i);
  }
  std::vector<Tie> ties;
  for (auto& [name, tie] : by_original) {
    if (tie.size() < 2) continue;
    for (const size_t i : tie) layers[i].shares_weights = true;
    ties.push_back(std::move(tie));
  }
  return ties;
}

// Gives each layer its scheme, and vetoes those that are not to be integer.
absl::StatusOr<Vetoes> Apply(const Selection& selection, Network& network) {
  std::vector<Layer>& layers = network.layers;
  Vetoes vetoes;
  Skipper skipper(network.index, network.options);
  for (Layer& layer : layers) {
    ASSIGN_OR_RETURN(const auto request, selection.For(layer.Nodes()));
    layer.scheme = request.scheme;
    const std::string_view skipped = skipper.Next(layer);
    const std::string& name = layer.id();
    const bool has_choice = layer.obstacle.empty() || !layer.weights.empty();
    const auto lacks_kernel = network.target().lacks_kernel;
    const std::string_view lack =
        lacks_kernel && layer.scheme.precision != v1::PRECISION_FLOAT
            ? lacks_kernel(network.index, *layer.node, layer.scheme.input_type,
                           layer.scheme.block_size)
            : "";
    if (request.excluded) {
      vetoes[name] = {"it was excluded", Rung::kFloat};
      // Under the precision float16, there is nothing else to exclude it from.
      layer.scheme.in_half &= network.options.has_dtype_float();
    } else if (!has_choice) {
      continue;
    } else if (!skipped.empty() && !request.names_precision) {
      vetoes[name] = {std::string(skipped), Rung::kFloat};
    } else if (!lack.empty()) {
      vetoes[name] = {std::string(lack), Rung::kFloat};
    } else if (layer.scheme.precision != v1::PRECISION_INTEGER) {
      vetoes[name] = {"the option precision says so",
                      layer.scheme.precision == v1::PRECISION_FLOAT
                          ? Rung::kFloat
                          : Rung::kWeightsOnly};
    }
  }
  RETURN_IF_ERROR(skipper.Finish());
  const bool all_uint8 = std::ranges::all_of(layers, [](const Layer& layer) {
    return layer.scheme.input_type == DType::kUint8;
  });
  for (const Layer& layer : layers) {
    if (layer.node->Is("DepthToSpace") && !all_uint8 &&
        network.target().in_onnx_runtime) {
      vetoes.try_emplace(layer.id(),
                         "the runtime's kernel for it takes uint8 alone");
    }
    if ((layer.node->Is("AveragePool") || layer.node->Is("MaxPool")) &&
        HasDisputedPadding(*layer.node,
                           layer.node->Get("kernel_shape", Shape()))) {
      vetoes.try_emplace(layer.id(),
                         "integer kernels would start its windows elsewhere");
    }
  }
  return vetoes;
}

}  // namespace

absl::StatusOr<Network> Network::Of(const Model& prepared,
                                    const Selection& selection,
                                    const v1::Options& options) {
  Network network{GraphIndex(prepared), OptionsOfPlan(options)};
  network.layers = FindLayers(network.index, network.target());
  network.ties = FindTies(network.index, network.layers);
  ASSIGN_OR_RETURN(network.requested, Apply(selection, network));
  return network;
}

}  // namespace quantd
