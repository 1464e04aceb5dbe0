#include "engine/onnx/shared_draws.h"

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/sha256.h"
#include "engine/graph/tensor.h"
#include "engine/onnx/import_steps.h"
#include "engine/onnx/nodes.h"
#include "engine/onnx/parse.h"
#include "engine/onnx/walk.h"
#include "onnx/onnx_pb.h"

namespace quantd {
namespace {

void SetInteger(onnx::NodeProto& node, const char* name, int64_t value) {
  onnx::AttributeProto& attribute = *node.add_attribute();
  attribute.set_name(name);
  attribute.set_type(onnx::AttributeProto::INT);
  attribute.set_i(value);
}

void Replace(const onnx::NodeProto& node, std::string_view name,
             bool can_cast_like, onnx::GraphProto& nodes) {
  const std::string& y = node.output(0);
  const auto add = [&](const char* op,
                       std::initializer_list<std::string> inputs) {
    const std::string output = absl::StrCat(y, "#", op, nodes.node_size());
    AddNode(nodes, op, inputs, output);
    return output;
  };
  const auto last = [&]() -> onnx::NodeProto& {
    return *nodes.mutable_node()->rbegin();
  };
  const auto number = [&](const char* attribute, float fallback) {
    const onnx::AttributeProto* found = FindAttribute(node, attribute);
    return found ? found->f() : fallback;
  };
  const auto as_type = [&](const std::string& value, int64_t type) {
    std::string cast = add("Cast", {value});
    SetInteger(last(), "to", type);
    return cast;
  };
  const onnx::AttributeProto* sizes = FindAttribute(node, "shape");
  const std::string shape =
      node.input().empty()
          ? AddConstant(nodes, y + "#shape",
                        Tensor::Vector(sizes ? Shape(sizes->ints().begin(),
                                                     sizes->ints().end())
                                             : Shape()))
          : add("Shape", {node.input(0)});
  const bool is_normal = node.op_type().starts_with("RandomNormal");
  std::string value = add(kDrawOperator, {shape});
  last().set_domain(kDrawDomain);
  SetInteger(last(), "normal", is_normal ? 1 : 0);
  SetInteger(last(), "seed",
             std::stoll(Sha256Hex(name.empty() ? y : name).substr(0, 15),
                        nullptr, 16));
  if (node.op_type() == "Bernoulli") {
    value =
        add("Less", {value, as_type(node.input(0), onnx::TensorProto::FLOAT)});
  } else {
    const float shift = number(is_normal ? "mean" : "low", 0);
    const float scale =
        is_normal ? number("scale", 1) : number("high", 1) - shift;
    value =
        add("Mul",
            {value, AddConstant(nodes, y + "#scale", Tensor::Scalar(scale))});
    value =
        add("Add",
            {value, AddConstant(nodes, y + "#shift", Tensor::Scalar(shift))});
  }
  if (const onnx::AttributeProto* type = FindAttribute(node, "dtype")) {
    as_type(value, type->i());
  } else if (can_cast_like && !node.input().empty()) {
    add("CastLike", {value, node.input(0)});
  }
  last().set_output(0, y);
}

}  // namespace

bool HasSharedDraws(std::string_view op) {
  return op.starts_with("Random") || op == "Bernoulli";
}

std::string WithSharedDraws(std::string_view onnx, std::string_view name) {
  onnx::ModelProto model;
  // Inlined, each call of a function has the names that it has in the engine.
  if (!model.ParseFromString(onnx) ||
      (model.functions_size() > 0 && !InlineFunctions(model).ok())) {
    return std::string(onnx);
  }
  constexpr int64_t kCastLikeOpset = 15;
  const bool can_cast_like = StandardOpset(model) >= kCastLikeOpset;
  const auto share = [&](auto& body) {
    onnx::GraphProto shared;
    for (onnx::NodeProto& node : *body.mutable_node()) {
      if (node.domain().empty() && HasSharedDraws(node.op_type()) &&
          node.output_size() == 1) {
        Replace(node, name, can_cast_like, shared);
      } else {
        *shared.add_node() = std::move(node);
      }
    }
    body.mutable_node()->Swap(shared.mutable_node());
  };
  ForEachGraph(model, share);
  onnx::OperatorSetIdProto& domain = *model.add_opset_import();
  domain.set_domain(kDrawDomain);
  domain.set_version(1);
  return model.SerializeAsString();
}

}  // namespace quantd
