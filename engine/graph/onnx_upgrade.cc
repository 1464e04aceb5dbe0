#include "engine/graph/onnx_upgrade.h"

#include <exception>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "engine/graph/onnx_parse.h"
#include "onnx/defs/attr_proto_util.h"
#include "onnx/defs/schema.h"
#include "onnx/version_converter/convert.h"

namespace quantd {
namespace {

// The converter gives up on operators that it has no schema for, and ONNX
// Runtime puts some of its own in the standard domain. It skips other domains.
constexpr std::string_view kHiddenDomain = "quantd.hidden";

void SetAttribute(onnx::NodeProto& node, const onnx::AttributeProto& value) {
  for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
    if (attribute.name() == value.name()) {
      attribute = value;
      return;
    }
  }
  *node.add_attribute() = value;
}

// Upsample and the first Resize map pixels without the half-pixel offset that
// is the default since opset 11. The converter does not account for that.
void KeepOldResizeSampling(onnx::NodeProto& node) {
  SetAttribute(node, onnx::MakeAttribute("coordinate_transformation_mode",
                                         std::string("asymmetric")));
  SetAttribute(node, onnx::MakeAttribute("nearest_mode", std::string("floor")));
}

void AddOpset(onnx::ModelProto& model, std::string_view domain,
              int64_t version) {
  onnx::OperatorSetIdProto& opset = *model.add_opset_import();
  opset.set_domain(domain);
  opset.set_version(version);
}

}  // namespace

absl::Status UpgradeOpset(onnx::ModelProto& model) {
  const int64_t original = StandardOpset(model);
  if (original == 0) AddOpset(model, "", kMinOpset);
  if (original == 0 || original >= kMinOpset) return absl::OkStatus();

  AddOpset(model, kHiddenDomain, 1);
  ForEachNode(model, [&](onnx::NodeProto& node) {
    if (node.domain().empty() &&
        !onnx::OpSchemaRegistry::Schema(node.op_type(), original)) {
      node.set_domain(kHiddenDomain);
    }
  });
  try {
    model = onnx::version_conversion::ConvertVersion(model, kMinOpset);
  } catch (const std::exception& error) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot upgrade the model from opset ", original, " to ",
                     kMinOpset, ": ", error.what()));
  }
  google::protobuf::erase_if(*model.mutable_opset_import(),
                             [](const onnx::OperatorSetIdProto& opset) {
                               return opset.domain() == kHiddenDomain;
                             });
  ForEachNode(model, [&](onnx::NodeProto& node) {
    if (node.domain() == kHiddenDomain) node.clear_domain();
    if (original < 11 && node.op_type() == "Resize")
      KeepOldResizeSampling(node);
  });
  return absl::OkStatus();
}

}  // namespace quantd
