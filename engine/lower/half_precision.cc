#include "engine/lower/half_precision.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "engine/graph/cast_node.h"
#include "engine/graph/editor.h"
#include "engine/graph/tensor_cast.h"
#include "engine/onnx/half_signature.h"
#include "engine/passes/passes.h"

namespace quantd {
namespace {

constexpr float kLeastHalf = 0x1p-24F;

bool IsRounding(const Node& node) {
  return node.Is("QuantizeLinear") || node.Is("DequantizeLinear");
}

// As a threshold may be.
bool IsLostInHalf(const Tensor& constant) {
  if (constant.size() != 1) return false;
  const float value = constant.values<float>()[0];
  const auto half = static_cast<float>(static_cast<_Float16>(value));
  return std::abs(half - value) > std::abs(value) / 256;
}

class HalfNarrower {
 public:
  HalfNarrower(const Plan& plan, Model& model) : plan_(plan), editor_(model) {}

  void Run() {
    editor_.ForEach([&](const Node& node) {
      const auto signature = HalfSignatureOf(node, editor_.model().opset());
      const bool narrows = signature && IsToNarrow(node, *signature);
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        const std::string input = node.inputs[i];
        if (node.Is("Cast")) {
          editor_.SetInput(node, i, AsMade(input));
        } else if (narrows && signature->inputs[i] && IsFloat32(input)) {
          editor_.SetInput(node, i, AsHalf(node, input));
        } else if (narrowed_.contains(input)) {
          editor_.SetInput(node, i, Converted(node, input, DType::kFloat32));
        }
      }
      if (narrows) NarrowOutputs(node, *signature);
    });
    editor_.ForEach([&](const Node& node) { RemoveIfNeedless(node); });
  }

 private:
  // In the realized model. What it has added has no declared type.
  bool IsFloat32(const std::string& value) const {
    const DType type = editor_.TypeOf(value).element;
    return narrowed_.contains(value) || type == DType::kFloat32 ||
           (type == DType::kUnknown && !value.empty());
  }

  bool IsToNarrow(const Node& node, const HalfSignature& signature) const {
    if (const auto layer = plan_.layers.find(node.name);
        layer != plan_.layers.end()) {
      return layer->second.float16;
    }
    if (IsRounding(node)) return ServesHalfLayers(node);
    // The rest of a layer, and nodes of no layer, follow their inputs.
    bool follows = false;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const std::string& input = node.inputs[i];
      if (!signature.inputs[i] || !IsFloat32(input)) continue;
      if (const Tensor* constant = editor_.Constant(input)) {
        if (IsLostInHalf(*constant)) return false;
        continue;
      }
      if (editor_.TypeOf(AsMade(input)).element != DType::kFloat16) {
        return false;
      }
      follows = true;
    }
    return follows;
  }

  bool ServesHalfLayers(const Node& node) const {
    if (!IsRounding(node) && !node.Is("Clip")) {
      const auto layer = plan_.layers.find(node.name);
      return layer != plan_.layers.end() && layer->second.float16 &&
             layer->second.IsQuantized();
    }
    return plan_.target().has_half_scales &&
           std::ranges::all_of(
               editor_.Consumers(node.outputs[0]),
               [&](const Node* reader) { return ServesHalfLayers(*reader); });
  }

  const std::string& AsMade(const std::string& value) const {
    const auto found = twins_.find(value);
    return found == twins_.end() ? value : found->second;
  }

  std::string AsHalf(const Node& reader, const std::string& value) {
    if (narrowed_.contains(value) || twins_.contains(value)) {
      return AsMade(value);
    }
    const Tensor* constant = editor_.Constant(value);
    if (!constant) return Converted(reader, value, DType::kFloat16);
    std::string& half = converted_[{nullptr, value}];
    if (half.empty()) {
      Tensor floats = *constant;
      // A scale must stay above zero.
      if (IsRounding(reader)) {
        std::vector<float> scales = floats.ToVector<float>();
        for (float& scale : scales) scale = std::max(scale, kLeastHalf);
        floats = Tensor::Of(floats.shape(), scales);
      }
      half = editor_.AddConstant(absl::StrCat(value, "_float16"),
                                 *Cast(floats, DType::kFloat16));
    }
    return half;
  }

  std::string Converted(const Node& reader, const std::string& value,
                        DType type) {
    std::string& name = converted_[{editor_.GraphOf(reader), value}];
    if (name.empty()) {
      name = editor_.ComputeBefore(reader,
                                   absl::StrCat(value, "_", DTypeName(type)),
                                   CastNode(type, {value}));
      editor_.Declare(name, {type});
    }
    return name;
  }

  void NarrowOutputs(const Node& node, const HalfSignature& signature) {
    if (node.Is("Cast")) {
      if (node.Get<int64_t>("to", 0) != static_cast<int64_t>(DType::kFloat32)) {
        return;
      }
      editor_.Update(node, [](Node& cast) {
        cast.attributes["to"] = static_cast<int64_t>(DType::kFloat16);
      });
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const std::string output = node.outputs[i];
      if (!signature.outputs[i] || !IsFloat32(output)) continue;
      if (editor_.IsOutput(output)) {
        twins_[output] = editor_.RenameOutput(node, output, "_float16");
        editor_.InsertAfter(
            node, CastNode(DType::kFloat32, {node.outputs[i]}, {output}));
      } else {
        narrowed_.insert(output);
      }
      editor_.Declare(node.outputs[i], {DType::kFloat16});
    }
  }

  // As the casts at the edges of a model that came in float16 now are.
  void RemoveIfNeedless(const Node& cast) {
    if (!cast.Is("Cast") ||
        cast.Get<int64_t>("to", 0) != static_cast<int64_t>(DType::kFloat16) ||
        editor_.TypeOf(cast.inputs[0]).element != DType::kFloat16) {
      return;
    }
    const std::string from = cast.inputs[0];
    const std::string to = cast.outputs[0];
    const Node* maker = editor_.Producer(from);
    if (!editor_.IsOutput(to)) {
      editor_.Remove(cast);
      editor_.ReplaceUses(to, from);
    } else if (maker && !editor_.IsOutput(from) &&
               editor_.GraphOf(*maker) == editor_.GraphOf(cast)) {
      editor_.Remove(cast);
      editor_.ReplaceUses(from, to);
      editor_.Update(*maker, [&](Node& node) {
        std::ranges::replace(node.outputs, from, to);
      });
    }
  }

  const Plan& plan_;
  Editor editor_;
  absl::flat_hash_set<std::string> narrowed_;  // They kept their names.
  // For a graph's output, the float16 value that it is now cast from.
  absl::flat_hash_map<std::string, std::string> twins_;
  std::map<std::pair<const Graph*, std::string>, std::string> converted_;
};

}  // namespace

void NarrowToHalf(const Plan& plan, Model& realized) {
  HalfNarrower(plan, realized).Run();
  RemoveDeadCode(realized);
}

Model RoundedAsHalf(Model narrowed) {
  std::vector<std::string> halves;
  ForEachNode(narrowed.graph, [&](const Node& node) {
    for (const std::string& output : node.outputs) {
      const auto type = narrowed.types.find(output);
      if (type != narrowed.types.end() &&
          type->second.element == DType::kFloat16) {
        halves.push_back(output);
      }
    }
  });
  WidenHalfPrecision(narrowed);
  {
    Editor editor(narrowed);
    for (const std::string& value : halves) {
      if (editor.TypeOf(value).element != DType::kFloat32) continue;
      const Node& maker = *editor.Producer(value);
      const std::string rounded =
          editor.NewName(absl::StrCat(value, "_rounded"));
      const std::string exact = editor.RenameOutput(maker, value, "_exact");
      editor.InsertAfter(
          editor.InsertAfter(maker,
                             CastNode(DType::kFloat16, {exact}, {rounded})),
          CastNode(DType::kFloat32, {rounded}, {value}));
    }
  }
  return narrowed;
}

}  // namespace quantd
