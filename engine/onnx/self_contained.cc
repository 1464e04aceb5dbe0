#include "engine/onnx/self_contained.h"

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/limits.h"
#include "engine/base/invalid.h"
#include "engine/graph/unique_names.h"
#include "engine/onnx/average_pools.h"
#include "engine/onnx/parse.h"
#include "engine/onnx/tensor_proto.h"
#include "engine/onnx/types.h"
#include "engine/onnx/walk.h"

namespace quantd {
namespace {

// Below this a copy is cheap, and the runtime is faster with constants.
constexpr uint64_t kLargeModelBytes = kGiB / 4;
constexpr size_t kLargeTensorBytes = size_t{64} << 10;

absl::Status MoveWeightsToInputs(const ExternalData& external,
                                 onnx::ModelProto& model,
                                 SelfContainedModel& result) {
  onnx::GraphProto& graph = *model.mutable_graph();
  absl::flat_hash_set<std::string> inputs;
  for (const auto& input : graph.input()) inputs.insert(input.name());
  absl::flat_hash_set<std::string> moved;
  for (onnx::TensorProto& proto : *graph.mutable_initializer()) {
    if (!IsExternal(proto)) continue;
    ASSIGN_OR_RETURN(const Tensor tensor, TakeTensor(proto, external));
    if (tensor.bytes().size() < kLargeTensorBytes) continue;
    moved.insert(proto.name());
    result.weights.emplace_back(proto.name(), tensor);
    if (inputs.contains(proto.name())) continue;
    onnx::ValueInfoProto& input = *graph.add_input();
    input.set_name(proto.name());
    *input.mutable_type() = TensorType(tensor.type(), tensor.shape());
  }
  google::protobuf::erase_if(*graph.mutable_initializer(),
                             [&](const onnx::TensorProto& proto) {
                               return moved.contains(proto.name());
                             });
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<SelfContainedModel> MakeSelfContained(const ModelFiles& files,
                                                     LargeWeights large) {
  ASSIGN_OR_RETURN(onnx::ModelProto model, ParseModel(files));
  SelfContainedModel result;
  SettleAveragePools(model);
  if (large == LargeWeights::kInputs ||
      (large == LargeWeights::kInputsOfLargeModel &&
       files.TotalBytes() > kLargeModelBytes)) {
    RETURN_IF_ERROR(MoveWeightsToInputs(files.external_data, model, result));
  }
  absl::flat_hash_set<const onnx::TensorProto*> initializers;
  for (const onnx::TensorProto& proto : model.graph().initializer()) {
    initializers.insert(&proto);
  }
  RETURN_IF_ERROR(
      ForEachTensor(model, [&](onnx::TensorProto& proto) -> absl::Status {
        // Serializing large weights would copy them once more.
        const bool is_initializer = initializers.contains(&proto);
        if (!IsExternal(proto) &&
            (!is_initializer || proto.raw_data().size() < kLargeTensorBytes)) {
          return absl::OkStatus();
        }
        ASSIGN_OR_RETURN(const Tensor tensor,
                         TakeTensor(proto, files.external_data));
        if (tensor.bytes().size() < kLargeTensorBytes || !is_initializer) {
          WriteTensor(tensor, proto);
          return absl::OkStatus();
        }
        const std::string key =
            absl::StrCat("weights", result.files.external_data.size());
        result.files.external_data[key] = tensor.shared_bytes();
        WriteExternalTensor(tensor, key, 0, proto);
        return absl::OkStatus();
      }));
  UniqueNames names;
  ForEachNode(model, [&](onnx::NodeProto& node) {
    if (!node.name().empty()) node.set_name(names.Make(node.name()));
  });
  if (model.ByteSizeLong() > kMaxOnnxFileBytes) {
    return Invalid(
        "the tensors in subgraphs and attributes come to over 2 GiB; only the "
        "main graph's initializers may be that large");
  }
  result.files.onnx = SharedBytes(model.SerializeAsString());
  return result;
}

}  // namespace quantd
