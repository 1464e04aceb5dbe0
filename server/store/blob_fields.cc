#include "server/store/blob_fields.h"

#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace quantd {
namespace {

using google::protobuf::RepeatedPtrField;
using Visit = absl::FunctionRef<absl::Status(v1::Blob&)>;

absl::Status VisitModel(std::string_view field, v1::Model& model, Visit visit) {
  if (!model.has_onnx()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the request has no ", field, ": expected ", field,
                     ".onnx, with data or a digest"));
  }
  RETURN_IF_ERROR(visit(*model.mutable_onnx())).SetPrepend()
      << field << ".onnx: ";
  for (auto& [location, blob] : *model.mutable_external_data()) {
    RETURN_IF_ERROR(visit(blob)).SetPrepend()
        << field << ".external_data['" << location << "']: ";
  }
  return absl::OkStatus();
}

absl::Status VisitBatches(std::string_view field,
                          RepeatedPtrField<v1::Batch>& batches, Visit visit) {
  for (int i = 0; i < batches.size(); ++i) {
    v1::Batch& batch = batches[i];
    for (const auto& [kind, tensors] :
         {std::pair("inputs", batch.mutable_inputs()),
          std::pair("outputs", batch.mutable_outputs())}) {
      for (auto& [name, tensor] : *tensors) {
        if (!tensor.has_content()) continue;
        RETURN_IF_ERROR(visit(*tensor.mutable_content())).SetPrepend()
            << field << "[" << i << "]." << kind << "['" << name << "']: ";
      }
    }
    if (batch.labels().has_content()) {
      RETURN_IF_ERROR(visit(*batch.mutable_labels()->mutable_content()))
              .SetPrepend()
          << field << "[" << i << "].labels: ";
    }
  }
  return absl::OkStatus();
}

absl::Status VisitQuantize(v1::QuantizeModelRequest& request, Visit visit) {
  if (request.has_model() || !request.has_folder()) {
    RETURN_IF_ERROR(VisitModel("model", *request.mutable_model(), visit));
  }
  if (request.has_folder()) {
    for (auto& [path, blob] : *request.mutable_folder()->mutable_files()) {
      RETURN_IF_ERROR(visit(blob)).SetPrepend()
          << "folder.files['" << path << "']: ";
    }
  }
  if (request.plan().has_json()) {
    RETURN_IF_ERROR(visit(*request.mutable_plan()->mutable_json())).SetPrepend()
        << "plan.json: ";
  }
  if (request.plan().has_weights()) {
    RETURN_IF_ERROR(visit(*request.mutable_plan()->mutable_weights()))
            .SetPrepend()
        << "plan.weights: ";
  }
  RETURN_IF_ERROR(
      VisitBatches("calibration", *request.mutable_calibration(), visit));
  return VisitBatches("evaluation", *request.mutable_evaluation(), visit);
}

absl::Status VisitCompare(v1::CompareModelsRequest& request, Visit visit) {
  RETURN_IF_ERROR(VisitModel("reference", *request.mutable_reference(), visit));
  if (request.runtime().empty()) {
    RETURN_IF_ERROR(
        VisitModel("candidate", *request.mutable_candidate(), visit));
  } else if (request.has_candidate()) {
    return absl::InvalidArgumentError(
        "the request has both a candidate and a runtime");
  }
  return VisitBatches("evaluation", *request.mutable_evaluation(), visit);
}

BlobGroup GroupOf(v1::Model& model) {
  BlobGroup blobs = {model.mutable_onnx()};
  for (auto& [location, blob] : *model.mutable_external_data()) {
    blobs.push_back(&blob);
  }
  return blobs;
}

void AddGroups(RepeatedPtrField<v1::Model>& models,
               std::vector<BlobGroup>& groups) {
  for (v1::Model& model : models) groups.push_back(GroupOf(model));
}

}  // namespace

absl::Status ForEachBlob(server::Work& work, Visit visit) {
  if (work.has_inspect()) {
    return VisitModel("model", *work.mutable_inspect()->mutable_model(), visit);
  }
  if (work.has_split()) {
    return VisitModel("model", *work.mutable_split()->mutable_model(), visit);
  }
  if (work.has_compare()) return VisitCompare(*work.mutable_compare(), visit);
  return VisitQuantize(*work.mutable_quantize(), visit);
}

std::vector<BlobGroup> BlobGroups(v1::QuantizeModelResponse& answer) {
  std::vector<BlobGroup> groups;
  if (answer.has_model()) groups.push_back(GroupOf(*answer.mutable_model()));
  if (answer.has_folder()) {
    BlobGroup& blobs = groups.emplace_back();
    for (auto& [path, blob] : *answer.mutable_folder()->mutable_files()) {
      blobs.push_back(&blob);
    }
  }
  if (answer.has_plan()) {
    v1::SavedPlan& plan = *answer.mutable_plan();
    BlobGroup& blobs = groups.emplace_back();
    if (plan.has_json()) blobs.push_back(plan.mutable_json());
    if (plan.has_weights()) blobs.push_back(plan.mutable_weights());
  }
  AddGroups(*answer.mutable_parts(), groups);
  AddGroups(*answer.mutable_stages(), groups);
  return groups;
}

std::vector<BlobGroup> BlobGroups(v1::SplitModelResponse& answer) {
  std::vector<BlobGroup> groups;
  AddGroups(*answer.mutable_pieces(), groups);
  return groups;
}

}  // namespace quantd
