#include "engine/graph/editor.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/strings/str_cat.h"

namespace quantd {
namespace {

void AddOrigins(const Node& from, Node& to) {
  to.origins.insert(to.origins.end(), from.origins.begin(), from.origins.end());
}

}  // namespace

Editor::Editor(Model& model) : GraphIndex(model), editable_(&model) {
  for (const auto& [name, tensor] : model.constants) value_names_.Reserve(name);
  Register(model.graph);
}

void Editor::Register(Graph& graph) {
  for (const Port& input : graph.inputs) value_names_.Reserve(input.name);
  for (auto node = graph.nodes.begin(); node != graph.nodes.end(); ++node) {
    positions_[&*node] = {&graph, node};
    node_names_.Reserve(node->name);
    for (const std::string& output : node->outputs) {
      value_names_.Reserve(output);
    }
    for (Graph& subgraph : node->subgraphs) Register(subgraph);
  }
}

void Editor::ForEach(const std::function<void(const Node&)>& visit) {
  for (const Node* node : Nodes()) {
    if (IsLinked(*node)) visit(*node);
  }
}

std::string Editor::NewName(std::string_view hint) {
  std::string name = value_names_.Make(hint);
  editable_->types.erase(name);  // That of a value which is long gone.
  return name;
}

std::string Editor::AddConstant(std::string_view hint, Tensor tensor) {
  std::string name = NewName(hint);
  DefineConstant(name, std::move(tensor));
  return name;
}

void Editor::DefineConstant(const std::string& value, Tensor tensor) {
  editable_->constants[value] = std::move(tensor);
}

void Editor::Declare(const std::string& value, ValueType type) {
  editable_->types[value] = std::move(type);
}

void Editor::ImportDomain(std::string_view domain) {
  editable_->opsets.emplace(domain, 1);
}

const Node& Editor::Insert(Position before, Node node) {
  node.name = node_names_.Make(node.name.empty() ? node.outputs[0] : node.name);
  const auto inserted =
      before.graph->nodes.insert(before.node, std::move(node));
  positions_[&*inserted] = {before.graph, inserted};
  Link(*inserted, *before.graph);
  return *inserted;
}

const Node& Editor::InsertBefore(const Node& anchor, Node node) {
  return Insert(positions_.at(&anchor), std::move(node));
}

const Node& Editor::InsertAfter(const Node& anchor, Node node) {
  const Position position = positions_.at(&anchor);
  return Insert({position.graph, std::next(position.node)}, std::move(node));
}

std::string Editor::ComputeBefore(const Node& anchor, std::string_view hint,
                                  Node node) {
  node.outputs = {NewName(hint)};
  editable_->types[node.outputs[0]] = {DType::kFloat32};
  return InsertBefore(anchor, std::move(node)).outputs[0];
}

std::string Editor::RenameOutput(const Node& node, const std::string& output,
                                 std::string_view suffix) {
  std::string renamed = NewName(absl::StrCat(output, suffix));
  editable_->types[renamed] = TypeOf(output);
  Update(node, [&](Node& edited) {
    *std::ranges::find(edited.outputs, output) = renamed;
  });
  return renamed;
}

const Node& Editor::Append(const Node& anchor, std::string_view suffix,
                           Node node) {
  const std::string output = anchor.outputs[0];
  node.inputs.insert(node.inputs.begin(), RenameOutput(anchor, output, suffix));
  node.outputs = {output};
  return InsertAfter(anchor, std::move(node));
}

void Editor::Update(const Node& node,
                    const std::function<void(Node&)>& change) {
  const Position position = positions_.at(&node);
  Unlink(node);
  change(*position.node);
  Link(node, *position.graph);
}

void Editor::SetInput(const Node& node, size_t index,
                      const std::string& value) {
  Update(node, [&](Node& edited) {
    edited.inputs.resize(std::max(edited.inputs.size(), index + 1));
    edited.inputs[index] = value;
  });
}

void Editor::ReplaceUses(const std::string& from, const std::string& to) {
  for (const Node* consumer : Consumers(from)) {
    Update(*consumer, [&](Node& edited) {
      std::ranges::replace(edited.inputs, from, to);
    });
  }
}

void Editor::Remove(const Node& node) {
  for (const Graph& subgraph : node.subgraphs) {
    ForEachNode(subgraph, [this](const Node& inner) { Unlink(inner); });
  }
  Unlink(node);
  const Position position = positions_.at(&node);
  removed_.splice(removed_.end(), position.graph->nodes, position.node);
}

void Editor::Absorb(const Node& node, const Node& next) {
  Remove(next);
  Update(node, [&](Node& edited) {
    edited.outputs[0] = next.outputs[0];
    AddOrigins(next, edited);
  });
}

void Editor::Fuse(std::span<const Node* const> leading, const Node& last,
                  Node replacement) {
  replacement.origins.clear();
  for (const Node* node : leading) {
    if (!IsLinked(*node)) continue;  // Listed twice.
    AddOrigins(*node, replacement);
    Remove(*node);
  }
  AddOrigins(last, replacement);
  replacement.name = last.name;
  replacement.outputs = last.outputs;
  Update(last, [&](Node& edited) { edited = std::move(replacement); });
}

}  // namespace quantd
