#include "engine/network/composites.h"

#include <algorithm>
#include <cstdint>
#include <set>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"

namespace quantd {
namespace {

// One link of a chain: any of `ops` that meets the condition.
struct Link {
  std::vector<std::string_view> ops;
  bool (*condition)(const GraphIndex&, const Node&) = nullptr;
  bool optional = false;
};

struct Pattern {
  std::string_view kind;
  std::vector<Link> links;
};

Link Optional(Link link) {
  link.optional = true;
  return link;
}

bool HasConstant(const GraphIndex& index, const Node& node) {
  return index.Constant(node.Input(0)) || index.Constant(node.Input(1));
}

bool IsDense(const GraphIndex& index, const Node& node) {
  const Tensor* weights = index.Constant(node.Input(1));
  return node.Is("Gemm") || (weights && weights->rank() == 2);
}

bool IsUnpadded(const GraphIndex&, const Node& node) {
  return !node.Get<std::string>("auto_pad", "").starts_with("SAME") &&
         std::ranges::all_of(node.Get<Shape>("pads", {}),
                             [](int64_t pad) { return pad == 0; });
}

// Some exporters write a global average pool as a mean.
bool AveragesImage(const GraphIndex& index, const Node& node) {
  const Tensor* listed = index.Constant(node.Input(1), DType::kInt64);
  std::set<int64_t> axes;
  for (const int64_t axis :
       listed ? listed->ToVector<int64_t>() : node.Get<Shape>("axes", {})) {
    axes.insert(axis < 0 ? axis + 4 : axis);
  }
  return index.RankOf(node.Input(0)) == 4 && axes == std::set<int64_t>{2, 3};
}

// Earlier ones take their nodes first.
std::vector<Pattern> Patterns() {
  const Link shift{{"Add"}, HasConstant};
  const Link bias = Optional(shift);
  const Link activate = Optional({{"Relu", "Clip", "PRelu", "Sigmoid"}});
  const Link clamp = Optional({{"Relu", "Clip"}});
  return {
      {"conv_add_relu_max_pool2d",
       {{{"Conv"}}, bias, {{"Relu", "PRelu"}}, {{"MaxPool"}, IsUnpadded}}},
      {"conv2d_transpose_add_activate", {{{"ConvTranspose"}}, bias, activate}},
      {"conv_add_activate", {{{"Conv"}}, bias, activate}},
      {"max_pool2d", {{{"MaxPool"}}}},
      {"dense_add", {{{"Gemm", "MatMul"}, IsDense}, bias}},
      {"adaptive_avg_pool2d", {{{"GlobalAveragePool"}}}},
      {"adaptive_avg_pool2d", {{{"ReduceMean"}, AveragesImage}}},
      {"avg_pool2d", {{{"AveragePool"}}}},
      {"add_multiply_add", {{{"Add"}}, {{"Mul"}, HasConstant}, shift}},
      {"add_multiply_add", {{{"Add"}}, {{"BatchNormalization"}}}},
      {"add", {{{"Add"}}, clamp}},
      {"multiply", {{{"Mul"}}, clamp}},
      // Prepare merges a hard sigmoid that gates its own input with the Mul.
      {"hard_sigmoid", {{{"HardSigmoid", "HardSwish"}}}},
  };
}

bool Fits(const GraphIndex& index, const Link& link, const Node& node) {
  if (std::ranges::none_of(link.ops, [&](auto op) { return node.Is(op); })) {
    return false;
  }
  // Arithmetic on shapes is no layer.
  return !IsInteger(index.TypeOf(node.outputs[0]).element) &&
         (!link.condition || link.condition(index, node));
}

// Empty if the pattern does not start at `next`.
std::vector<const Node*> Match(const GraphIndex& index, const Pattern& pattern,
                               const Node* next,
                               const absl::flat_hash_set<const Node*>& taken) {
  std::vector<const Node*> nodes;
  for (const Link& link : pattern.links) {
    if (next && !taken.contains(next) && Fits(index, link, *next)) {
      nodes.push_back(next);
      next = index.SoleConsumer(next->outputs[0]);
    } else if (!link.optional) {
      return {};
    }
  }
  return nodes;
}

}  // namespace

std::vector<Composite> FindComposites(const GraphIndex& index) {
  const std::vector<const Node*> nodes = index.Nodes();
  absl::flat_hash_set<const Node*> taken;
  absl::flat_hash_map<const Node*, Composite> by_first;
  for (const Pattern& pattern : Patterns()) {
    for (const Node* node : nodes) {
      std::vector<const Node*> chain = Match(index, pattern, node, taken);
      if (chain.empty()) continue;
      taken.insert(chain.begin(), chain.end());
      by_first[node] = {std::string(pattern.kind), std::move(chain)};
    }
  }
  std::vector<Composite> composites;
  for (const Node* node : nodes) {
    if (auto found = by_first.extract(node)) {
      composites.push_back(std::move(found.mapped()));
    }
  }
  return composites;
}

}  // namespace quantd
