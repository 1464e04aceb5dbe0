#ifndef QUANTD_ENGINE_GRAPH_GRAPH_INDEX_H_
#define QUANTD_ENGINE_GRAPH_GRAPH_INDEX_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "engine/graph/model.h"

namespace quantd {

// Answers who makes and who reads each value, in all graphs of a model. The
// model must outlive the index, and change only through an Editor.
class GraphIndex {
 public:
  explicit GraphIndex(const Model& model);

  const Model& model() const { return *model_; }

  // Every node, each before those of its subgraphs.
  std::vector<const Node*> Nodes() const;
  const Graph* GraphOf(const Node& node) const {
    return placements_.at(&node).graph;
  }

  // Null for inputs and constants.
  const Node* Producer(std::string_view value) const;
  std::vector<const Node*> Consumers(std::string_view value) const;
  // Whether some graph gives the value as an output.
  bool IsOutput(std::string_view value) const {
    return outputs_.contains(value);
  }
  bool IsUsed(std::string_view value) const;
  // The node that reads a computed value, if nothing else does and it is in the
  // producer's graph. Only such a value can be fused away.
  const Node* SoleConsumer(std::string_view value) const;

  // Null unless the value is a constant, or one of that type.
  const Tensor* Constant(std::string_view value) const;
  const Tensor* Constant(std::string_view value, DType type) const;

  ValueType TypeOf(std::string_view value) const;
  std::optional<int> RankOf(std::string_view value) const;

 protected:
  struct Placement {
    const Graph* graph;
    int64_t serial;  // Orders consumers the same way in every run.
  };

  void Link(const Node& node, const Graph& graph);
  void Unlink(const Node& node);
  bool IsLinked(const Node& node) const { return placements_.contains(&node); }

 private:
  void LinkGraph(const Graph& graph);

  const Model* model_;
  int64_t next_serial_ = 0;
  absl::flat_hash_map<const Node*, Placement> placements_;
  absl::flat_hash_map<std::string, const Node*> producers_;
  absl::flat_hash_map<std::string, absl::btree_map<int64_t, const Node*>>
      consumers_;
  absl::flat_hash_set<std::string> outputs_;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_GRAPH_GRAPH_INDEX_H_
