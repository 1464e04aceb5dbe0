#include "engine/onnx/export.h"

#include <algorithm>
#include <map>
#include <utility>
#include <variant>
#include <vector>

#include "absl/functional/overload.h"
#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/sha256.h"
#include "engine/base/invalid.h"
#include "engine/onnx/average_pools.h"
#include "engine/onnx/parse.h"
#include "engine/onnx/tensor_proto.h"
#include "onnx/defs/attr_proto_util.h"

namespace quantd {
namespace {

// ONNX's own threshold: smaller tensors stay inside for shape inference.
constexpr size_t kMinExternalBytes = 1024;
// Alignments in a side file. Pages would add 1% to a small language model.
constexpr uint64_t kPageBytes = 4096;
constexpr uint64_t kCacheLineBytes = 64;

void WritePort(const Port& port, onnx::ValueInfoProto& proto) {
  CHECK(proto.ParseFromString(port.declaration));
  proto.set_name(port.name);
  if (!port.type.container.empty()) {
    CHECK(proto.mutable_type()->ParseFromString(port.type.container));
  } else if (port.type.element != DType::kUnknown) {
    proto.mutable_type()->mutable_tensor_type()->set_elem_type(
        static_cast<int32_t>(port.type.element));
  }
}

onnx::AttributeProto WriteAttribute(const std::string& name,
                                    const Attribute& attribute) {
  return std::visit(
      absl::Overload(
          [&](const auto& value) { return onnx::MakeAttribute(name, value); },
          [&](const Tensor& tensor) {
            onnx::TensorProto proto;
            WriteTensor(tensor, proto);
            return onnx::MakeAttribute(name, std::move(proto));
          },
          [](const OpaqueAttribute& opaque) {
            onnx::AttributeProto proto;
            CHECK(proto.ParseFromString(opaque.proto));
            return proto;
          }),
      attribute);
}

bool FitsSideFile(const Tensor& tensor) {
  return tensor.bytes().size() >= kMinExternalBytes &&
         tensor.type() != DType::kString;
}

using Initializers = std::vector<std::pair<const Tensor*, onnx::TensorProto*>>;

// Writes graphs, and finds for each constant the innermost graph that holds
// all its readers.
class Writer {
 public:
  explicit Writer(const Model& model) : model_(model) {}

  void WriteGraph(const Graph& graph, onnx::GraphProto& proto) {
    path_.push_back(&proto);
    proto.set_name(graph.name.empty() ? "graph" : graph.name);
    for (const Port& input : graph.inputs) WritePort(input, *proto.add_input());
    for (const Node& node : graph.nodes) WriteNode(node, *proto.add_node());
    for (const Port& output : graph.outputs) {
      WritePort(output, *proto.add_output());
      NoteRead(output.name);
    }
    path_.pop_back();
  }

  void WriteNode(const Node& node, onnx::NodeProto& proto) {
    proto.set_name(node.name);
    proto.set_op_type(node.op);
    if (!node.note.empty()) proto.set_doc_string(node.note);
    if (!node.domain.empty()) proto.set_domain(node.domain);
    proto.mutable_input()->Assign(node.inputs.begin(), node.inputs.end());
    proto.mutable_output()->Assign(node.outputs.begin(), node.outputs.end());
    for (const std::string& input : node.inputs) NoteRead(input);
    for (const auto& [name, attribute] : node.attributes) {
      *proto.add_attribute() = WriteAttribute(name, attribute);
    }
    for (const Graph& subgraph : node.subgraphs) {
      onnx::AttributeProto& attribute = *proto.add_attribute();
      attribute.set_name(subgraph.attribute);
      attribute.set_type(onnx::AttributeProto::GRAPH);
      WriteGraph(subgraph, *attribute.mutable_g());
    }
  }

  // Adds an empty initializer for each constant that was read. From memory, a
  // runtime takes a side file's weights only in the main graph.
  Initializers AddInitializers(bool has_side_file) {
    Initializers initializers;
    for (const auto& [name, path] : homes_) {
      const Tensor& tensor = model_.constants.at(name);
      onnx::TensorProto* initializer =
          (has_side_file && FitsSideFile(tensor) ? path.front() : path.back())
              ->add_initializer();
      initializer->set_name(name);
      initializers.emplace_back(&tensor, initializer);
    }
    return initializers;
  }

 private:
  void NoteRead(const std::string& value) {
    if (!model_.constants.contains(value)) return;
    auto& home = homes_.try_emplace(value, path_).first->second;
    home.erase(std::ranges::mismatch(home, path_).in1, home.end());
  }

  const Model& model_;
  std::vector<onnx::GraphProto*> path_;
  std::map<std::string, std::vector<onnx::GraphProto*>> homes_;
};

void WriteOpsets(const std::map<std::string, int64_t>& opsets,
                 onnx::ModelProto& proto) {
  for (const auto& [domain, version] : opsets) {
    onnx::OperatorSetIdProto& opset = *proto.add_opset_import();
    opset.set_domain(domain);
    opset.set_version(version);
  }
}

// Writes all but the weights that go to a side file, which it gives.
Initializers WriteModel(const Model& model, uint64_t max_inline_bytes,
                        onnx::ModelProto& proto) {
  CHECK(proto.ParseFromString(model.metadata));
  WriteOpsets(model.opsets, proto);
  Writer writer(model);
  writer.WriteGraph(model.graph, *proto.mutable_graph());

  Initializers initializers =
      writer.AddInitializers(ConstantBytes(model) > max_inline_bytes);
  SettleAveragePools(proto);
  uint64_t total = 0;
  for (const auto& [tensor, unused] : initializers) {
    total += tensor->bytes().size();
  }
  std::erase_if(initializers, [&](const auto& entry) {
    const bool stays = total <= max_inline_bytes || !FitsSideFile(*entry.first);
    if (stays) WriteTensor(*entry.first, *entry.second);
    return stays;
  });
  return initializers;
}

// Each weight, and then its padding.
std::vector<SharedBytes> SideFileOf(const Initializers& weights,
                                    uint64_t alignment) {
  std::vector<SharedBytes> pieces;
  for (const auto& [tensor, proto] : weights) {
    pieces.push_back(tensor->shared_bytes());
    pieces.emplace_back(std::string(-tensor->bytes().size() % alignment, '\0'));
  }
  return pieces;
}

absl::StatusOr<SharedBytes> Serialize(const Initializers& weights,
                                      std::span<const SharedBytes> pieces,
                                      const std::string& location,
                                      const onnx::ModelProto& model) {
  uint64_t offset = 0;
  for (const auto& [tensor, proto] : weights) {
    WriteExternalTensor(*tensor, location, offset, *proto);
    offset += pieces[0].size() + pieces[1].size();
    pieces = pieces.subspan(2);
  }
  if (model.ByteSizeLong() > kMaxOnnxFileBytes) {
    return Invalid("the result is over 2 GiB even without its weights");
  }
  return SharedBytes(model.SerializeAsString());
}

}  // namespace

absl::StatusOr<ModelFiles> ExportModel(const Model& model,
                                       uint64_t max_inline_bytes) {
  onnx::ModelProto proto;
  const Initializers weights = WriteModel(model, max_inline_bytes, proto);
  const std::vector<SharedBytes> pieces = SideFileOf(weights, kPageBytes);
  uint64_t size = 0;
  for (const SharedBytes& piece : pieces) size += piece.size();
  std::string bytes;
  bytes.reserve(size);
  for (const SharedBytes& piece : pieces) bytes += piece.view();
  const std::string location =
      absl::StrCat("weights-", Sha256Hex(bytes).substr(0, 16), ".data");
  ModelFiles files;
  if (size > 0) files.external_data[location] = SharedBytes(std::move(bytes));
  ASSIGN_OR_RETURN(files.onnx, Serialize(weights, pieces, location, proto));
  return files;
}

absl::StatusOr<ExportedApart> ExportApart(const Model& model,
                                          const std::string& location) {
  onnx::ModelProto proto;
  const Initializers weights = WriteModel(model, 0, proto);
  ExportedApart files{.side_file = SideFileOf(weights, kCacheLineBytes)};
  ASSIGN_OR_RETURN(files.onnx,
                   Serialize(weights, files.side_file, location, proto));
  return files;
}

absl::StatusOr<ModelFiles> ExportInPlace(const Model& model) {
  onnx::ModelProto proto;
  ModelFiles files;
  for (const auto& [tensor, initializer] : WriteModel(model, 0, proto)) {
    const std::string location = absl::StrCat(files.external_data.size());
    files.external_data[location] = tensor->shared_bytes();
    WriteExternalTensor(*tensor, location, 0, *initializer);
  }
  ASSIGN_OR_RETURN(files.onnx, Serialize({}, {}, "", proto));
  return files;
}

std::string ExportNode(const Model& model, const Node& node,
                       std::span<const Port> inputs) {
  Graph graph{.inputs = {inputs.begin(), inputs.end()}, .nodes = {node}};
  for (const std::string& output : node.outputs) {
    if (!output.empty()) graph.outputs.push_back({output});
  }
  std::map<std::string, int64_t> opsets = model.opsets;
  if (node.Is("Gelu")) opsets[""] = std::max(model.opset(), kGeluOpset);

  onnx::ModelProto proto;
  proto.set_ir_version(kMaxIrVersion);
  WriteOpsets(opsets, proto);
  Writer(model).WriteGraph(graph, *proto.mutable_graph());
  SettleAveragePools(proto);
  return proto.SerializeAsString();
}

}  // namespace quantd
