// The intermediate representation: ONNX's structure without its protobuf.
//
// Invariants, which import establishes and every rewrite keeps:
//  - Value names, and node names, are unique across all graphs of a model.
//  - Each graph's nodes are in an order in which they can run.
//  - Constants belong to the model, and any graph may read them.
#ifndef QUANTD_ENGINE_GRAPH_MODEL_H_
#define QUANTD_ENGINE_GRAPH_MODEL_H_

#include <algorithm>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "engine/graph/tensor.h"

namespace quantd {

// The first opset with all that the rewrites emit: per-axis Q/DQ (13),
// HardSwish (14) and LayerNormalization (17).
inline constexpr int64_t kMinOpset = 17;
// The first whose Q and DQ take integers of 4 and 16 bits.
inline constexpr int64_t kWideIntegerOpset = 21;
// The IR has Gelu at any opset, though ONNX has it only from this one. Its Q
// and DQ also take float8 values and float16 scales.
inline constexpr int64_t kGeluOpset = 20;

// The domain of ONNX Runtime's own operators.
inline constexpr char kRuntimeDomain[] = "com.microsoft";

// What is known of a value before running anything.
struct ValueType {
  DType element = DType::kUnknown;
  std::optional<Shape> shape;  // Negative where a size is not fixed.
  // The serialized TypeProto of a sequence, map or optional; else empty.
  std::string container;
};

// An input or output of a graph.
struct Port {
  std::string name;
  ValueType type;
  // The serialized ValueInfoProto, which keeps axis names and documentation.
  std::string declaration;
};

// A serialized AttributeProto of a kind that no rewrite looks into.
struct OpaqueAttribute {
  std::string proto;
};

using Attribute =
    std::variant<int64_t, float, std::string, std::vector<int64_t>,
                 std::vector<float>, Tensor, OpaqueAttribute>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

struct Graph;

struct Node {
  // Whether this is the operator of that name in ONNX's own domain.
  bool Is(std::string_view standard_op) const {
    return op == standard_op && domain.empty();
  }
  bool IsRuntimeOperator(std::string_view runtime_op) const {
    return op == runtime_op && domain == kRuntimeDomain;
  }
  bool IsOneOf(std::span<const std::string_view> standard_ops) const {
    return std::ranges::any_of(standard_ops, [&](auto op) { return Is(op); });
  }
  // Empty if the optional input is absent.
  const std::string& Input(size_t index) const;

  template <typename T>
  const T* Find(std::string_view attribute) const {
    const auto found = attributes.find(attribute);
    return found == attributes.end() ? nullptr : std::get_if<T>(&found->second);
  }
  template <typename T>
  T Get(std::string_view attribute, const T& fallback) const {
    const T* value = Find<T>(attribute);
    return value ? *value : fallback;
  }
  const Graph* Subgraph(std::string_view attribute) const;

  std::string op;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  Attributes attributes;
  std::string name;
  std::string domain;
  std::vector<Graph> subgraphs;
  // The user's names for the nodes that this one stands for.
  std::vector<std::string> origins;
  std::string note;  // Exported as the doc string, which viewers show.
};

struct Graph {
  std::string name;
  std::string attribute;  // Of the node that holds it, for a subgraph.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::list<Node> nodes;
};

struct Model {
  // The version of ONNX's own domain.
  int64_t opset() const { return opsets.at(""); }

  Graph graph;
  absl::node_hash_map<std::string, Tensor> constants;
  absl::flat_hash_map<std::string, ValueType> types;
  std::map<std::string, int64_t> opsets;  // By domain.
  // Once a float16 model has been widened: the values that it had in float32.
  std::set<std::string> float32_by_design;
  // The serialized ModelProto with only its metadata: producer, properties...
  std::string metadata;
};

// "node 'conv1' (Conv)", for messages.
std::string Describe(const Node& node);

uint64_t ConstantBytes(const Model& model);

// Visits each node, then the nodes of its subgraphs.
void ForEachNode(const Graph& graph,
                 const std::function<void(const Node&)>& visit);

// The values and constants that a node's subgraphs read from outside.
std::vector<std::string> Captures(const Node& node);

}  // namespace quantd

#endif  // QUANTD_ENGINE_GRAPH_MODEL_H_
