#include "server/store/inline_blobs.h"

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "google/protobuf/message.h"
#include "google/protobuf/repeated_ptr_field.h"
#include "quantd/v1/service.pb.h"
#include "server/store/blob_key.h"
#include "server/store/blob_store.h"
#include "server/tenant.h"

namespace quantd {
namespace {

// Unlike clear_data(), this frees the memory.
std::string TakeData(v1::Blob& blob) {
  return std::exchange(*blob.mutable_data(), {});
}

absl::Status SpillBlob(BlobStore& store, const Tenant& tenant, v1::Blob& blob) {
  const std::string data = TakeData(blob);
  if (!blob.has_digest()) {
    ASSIGN_OR_RETURN(const BlobKey key, store.Put(tenant, data));
    *blob.mutable_digest() = key.ToDigest();
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const BlobKey key, BlobKey::Parse(tenant, blob.digest()));
  if (!data.empty() || key.size() == 0) {
    ASSIGN_OR_RETURN(const BlobKey actual, store.Put(tenant, data));
    if (actual == key) return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrCat("the digest names ", key.Describe(), ", but the data is ",
                     actual.Describe()));
  }
  if (store.Contains(key)) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("the server does not have ", key.Describe(),
                   "; send it with UploadBlob first"));
}

// Spills a blob, and says in an error where in the request it was.
template <typename... Place>
absl::Status SpillBlobAt(BlobStore& store, const Tenant& tenant, v1::Blob& blob,
                         const Place&... place) {
  const absl::Status status = SpillBlob(store, tenant, blob);
  if (status.ok()) return absl::OkStatus();
  return {status.code(), absl::StrCat(place..., ": ", status.message())};
}

absl::Status SpillBatches(
    BlobStore& store, const Tenant& tenant, std::string_view field,
    google::protobuf::RepeatedPtrField<v1::Batch>& batches) {
  for (int i = 0; i < batches.size(); ++i) {
    v1::Batch& batch = batches[i];
    for (auto& [name, tensor] : *batch.mutable_inputs()) {
      if (!tensor.has_content()) continue;
      RETURN_IF_ERROR(SpillBlobAt(store, tenant, *tensor.mutable_content(),
                                  field, "[", i, "].inputs['", name, "']"));
    }
    if (batch.labels().has_content()) {
      RETURN_IF_ERROR(SpillBlobAt(store, tenant,
                                  *batch.mutable_labels()->mutable_content(),
                                  field, "[", i, "].labels"));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status SpillBlobs(BlobStore& store, const Tenant& tenant,
                        v1::QuantizeModelRequest& request) {
  if (!request.model().has_onnx()) {
    return absl::InvalidArgumentError(
        "the request has no model: expected model.onnx, with data or a digest");
  }
  v1::Model& model = *request.mutable_model();
  RETURN_IF_ERROR(
      SpillBlobAt(store, tenant, *model.mutable_onnx(), "model.onnx"));
  for (auto& [location, blob] : *model.mutable_external_data()) {
    RETURN_IF_ERROR(SpillBlobAt(store, tenant, blob, "model.external_data['",
                                location, "']"));
  }
  RETURN_IF_ERROR(SpillBatches(store, tenant, "calibration",
                               *request.mutable_calibration()));
  return SpillBatches(store, tenant, "evaluation",
                      *request.mutable_evaluation());
}

absl::Status InlineModel(const BlobStore& store, const Tenant& tenant,
                         uint64_t max_bytes,
                         const google::protobuf::Message& answer,
                         v1::Model& model) {
  std::vector<v1::Blob*> blobs = {model.mutable_onnx()};
  for (auto& [location, blob] : *model.mutable_external_data()) {
    blobs.push_back(&blob);
  }
  uint64_t at_least = answer.ByteSizeLong();
  for (const v1::Blob* blob : blobs) at_least += blob->digest().size_bytes();
  if (at_least > max_bytes) return absl::OkStatus();

  for (v1::Blob* blob : blobs) {
    ASSIGN_OR_RETURN(const BlobKey key, BlobKey::Parse(tenant, blob->digest()));
    ASSIGN_OR_RETURN(*blob->mutable_data(), store.Read(key, 0, key.size()));
  }
  // Tags and lengths take a few bytes more.
  if (answer.ByteSizeLong() > max_bytes) {
    for (v1::Blob* blob : blobs) blob->clear_data();
  }
  return absl::OkStatus();
}

}  // namespace quantd
