#include "engine/onnx/average_pools.h"

#include <algorithm>
#include <functional>
#include <string>

#include "engine/graph/padding.h"
#include "engine/onnx/nodes.h"
#include "engine/onnx/parse.h"
#include "engine/onnx/walk.h"

namespace quantd {
namespace {

constexpr int64_t kPadInputsOpset = 11;

bool IsSet(const onnx::NodeProto& node, std::string_view name) {
  const onnx::AttributeProto* attribute = FindAttribute(node, name);
  return attribute && attribute->i() != 0;
}

Shape ListOf(const onnx::NodeProto& node, std::string_view name,
             Shape fallback) {
  const onnx::AttributeProto* attribute = FindAttribute(node, name);
  return attribute ? Shape(attribute->ints().begin(), attribute->ints().end())
                   : std::move(fallback);
}

bool MayCountOverhang(const onnx::NodeProto& node) {
  const onnx::AttributeProto* auto_pad = FindAttribute(node, "auto_pad");
  return node.op_type() == "AveragePool" && node.domain().empty() &&
         node.input_size() == 1 && node.output_size() == 1 &&
         IsSet(node, "ceil_mode") && IsSet(node, "count_include_pad") &&
         !(auto_pad && auto_pad->s().starts_with("SAME"));
}

// Padding becomes part of the input, so that there is nothing else to count.
void Settle(onnx::NodeProto& pool, bool can_pad, onnx::GraphProto& before) {
  const Shape kernel = ListOf(pool, "kernel_shape", {});
  const size_t axes = kernel.size();
  const Shape strides = ListOf(pool, "strides", Shape(axes, 1));
  Shape pads = ListOf(pool, "pads", Shape(2 * axes, 0));
  if (!CanPadApart(kernel, strides, pads)) return;
  if (std::ranges::any_of(pads, std::identity())) {
    if (!can_pad) return;
    pads.insert(pads.begin() + std::ssize(kernel), 2, 0);
    pads.insert(pads.begin(), 2, 0);
    const std::string& y = pool.output(0);
    AddNode(
        before, "Pad",
        {pool.input(0), AddConstant(before, y + "#pads", Tensor::Vector(pads))},
        y + "#padded");
    // Else ONNX Runtime merges the two again.
    pool.set_input(
        0, AddNode(before, "Sum", {y + "#padded"}, y + "#apart").output(0));
    RemoveAttribute(pool, "pads");
  }
  RemoveAttribute(pool, "count_include_pad");
}

}  // namespace

void SettleAveragePools(onnx::ModelProto& model) {
  const bool can_pad = StandardOpset(model) >= kPadInputsOpset;
  const auto settle = [&](auto& body) {
    if (std::ranges::none_of(body.node(), MayCountOverhang)) return;
    onnx::GraphProto settled;
    for (onnx::NodeProto& node : *body.mutable_node()) {
      if (MayCountOverhang(node)) Settle(node, can_pad, settled);
      *settled.add_node() = std::move(node);
    }
    body.mutable_node()->Swap(settled.mutable_node());
  };
  std::ranges::for_each(*model.mutable_functions(), settle);
  ForEachGraph(model, settle);
}

}  // namespace quantd
