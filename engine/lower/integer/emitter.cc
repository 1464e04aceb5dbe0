#include "engine/lower/integer/emitter.h"

#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/graph/tensor_cast.h"

namespace quantd {
namespace {

bool AllAre(std::span<const int64_t> numbers, int64_t number) {
  return std::ranges::count(numbers, number) == std::ssize(numbers);
}

}  // namespace

DType Widened(DType type, Interval range) {
  for (const DType wider : {DType::kInt8, DType::kInt16, DType::kInt32}) {
    if (BitWidth(wider) >= BitWidth(type) &&
        range.magnitude() < (int64_t{1} << (BitWidth(wider) - 1))) {
      return wider;
    }
  }
  return DType::kInt64;
}

Emitter::Emitter(Model& model) : model_(model) {
  for (const auto& [name, tensor] : model.constants) names_.Reserve(name);
  for (const auto& [name, type] : model.types) names_.Reserve(name);
  ReserveNames(model.graph);
}

void Emitter::ReserveNames(const Graph& graph) {
  for (const Port& input : graph.inputs) names_.Reserve(input.name);
  for (const Node& node : graph.nodes) {
    names_.Reserve(node.name);
    for (const std::string& output : node.outputs) names_.Reserve(output);
    for (const Graph& subgraph : node.subgraphs) ReserveNames(subgraph);
  }
}

void Emitter::Begin(const Node& source, std::list<Node>& target) {
  source_ = &source;
  target_ = &target;
}

Node& Emitter::Emit(Node node) {
  node.name = names_.Make(absl::StrCat(source_->name, "/", node.op));
  node.origins = source_->origins;
  for (std::string& output : node.outputs) {
    output = node.outputs.size() == 1 ? node.name : names_.Make(node.name);
  }
  return target_->emplace_back(std::move(node));
}

std::string Emitter::Emit(std::string op, std::vector<std::string> inputs,
                          Attributes attributes) {
  return Emit({std::move(op), std::move(inputs), {""}, std::move(attributes)})
      .outputs[0];
}

std::string Emitter::Cast(const std::string& value, DType type) {
  return Emit("Cast", {value}, {{"to", static_cast<int64_t>(type)}});
}

Integers Emitter::Cast(Integers x, DType type) {
  if (x.type != type) x.name = Cast(x.name, type);
  x.type = type;
  return x;
}

std::string Emitter::Apply(const std::string& op, const std::string& value,
                           DType type, const std::vector<int64_t>& numbers,
                           const Shape& shape) {
  if (AllAre(numbers, op == "Mul" || op == "Div" ? 1 : 0)) return value;
  return Emit(op, {value, Numbers(type, numbers, shape)});
}

std::string Emitter::Constant(const Tensor& tensor, std::string_view hint) {
  // The key looks at the bytes, which the model keeps alive.
  std::string& name =
      constants_[{tensor.type(), tensor.shape(), tensor.bytes()}];
  if (name.empty()) {
    name = names_.Make(hint);
    model_.constants[name] = tensor;
  }
  return name;
}

std::string Emitter::Numbers(DType type, const std::vector<int64_t>& numbers,
                             const Shape& shape) {
  if (AllAre(numbers, numbers[0])) {
    return Constant(quantd::Cast(Tensor::Scalar(numbers[0]), type).value(),
                    absl::StrCat(DTypeName(type), "_", numbers[0]));
  }
  return Constant(quantd::Cast(Tensor::Of(shape, numbers), type).value(),
                  absl::StrCat(source_->name, "/by_channel"));
}

std::string Emitter::List(const Shape& numbers) {
  return Constant(Tensor::Vector(numbers), "list");
}

}  // namespace quantd
