#ifndef QUANTD_ENGINE_GRAPH_EDITOR_H_
#define QUANTD_ENGINE_GRAPH_EDITOR_H_

#include <functional>
#include <list>
#include <span>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "engine/graph/graph_index.h"
#include "engine/graph/model.h"
#include "engine/graph/unique_names.h"

namespace quantd {

// Changes a model and keeps its index true, in time proportional to the change.
// Pointers to nodes, removed ones too, and to constants stay valid for as long
// as the editor lives.
class Editor : public GraphIndex {
 public:
  explicit Editor(Model& model);

  // Visits the nodes that exist now, in order, but for those removed meanwhile.
  void ForEach(const std::function<void(const Node&)>& visit);

  // A value name that nothing in the model has.
  std::string NewName(std::string_view hint);
  // Constants are never changed in place, since nodes may share them.
  std::string AddConstant(std::string_view hint, Tensor tensor);
  // Makes a constant of a value whose producer has been removed.
  void DefineConstant(const std::string& value, Tensor tensor);

  // For a value that a rewrite has made, or has given another shape.
  void Declare(const std::string& value, ValueType type);
  // Adds an operator set that the model lacks, at version 1.
  void ImportDomain(std::string_view domain);

  // A node without a name is named after its first output.
  const Node& InsertBefore(const Node& anchor, Node node);
  const Node& InsertAfter(const Node& anchor, Node node);
  // Inserts `node` with one new float32 output, and returns that output's name.
  std::string ComputeBefore(const Node& anchor, std::string_view hint,
                            Node node);
  // Gives an output a new name, which it returns. Its readers keep the old one,
  // for the caller to define.
  std::string RenameOutput(const Node& node, const std::string& output,
                           std::string_view suffix);
  // Gives the first output of `anchor` a new name, and inserts `node` to
  // compute the old one from it: the new name becomes its first input.
  const Node& Append(const Node& anchor, std::string_view suffix, Node node);

  // `change` may alter anything but the node's name and subgraphs.
  void Update(const Node& node, const std::function<void(Node&)>& change);
  void SetInput(const Node& node, size_t index, const std::string& value);
  // Makes every node that reads `from` read `to`.
  void ReplaceUses(const std::string& from, const std::string& to);

  void Remove(const Node& node);
  // Removes `next`, the sole consumer of `node`, which takes over its output.
  void Absorb(const Node& node, const Node& next);
  // Turns `last` into `replacement`, with the same name and outputs, and
  // removes the nodes that led up to it.
  void Fuse(std::span<const Node* const> leading, const Node& last,
            Node replacement);

 private:
  struct Position {
    Graph* graph;
    std::list<Node>::iterator node;
  };

  void Register(Graph& graph);
  const Node& Insert(Position before, Node node);

  Model* editable_;
  absl::flat_hash_map<const Node*, Position> positions_;
  UniqueNames value_names_;
  UniqueNames node_names_;
  std::list<Node> removed_;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_GRAPH_EDITOR_H_
