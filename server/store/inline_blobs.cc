#include "server/store/inline_blobs.h"

#include <algorithm>
#include <cstdint>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "google/protobuf/message.h"
#include "server/errors.h"
#include "server/store/blob_fields.h"
#include "server/store/blob_key.h"
#include "server/store/blob_store.h"
#include "server/tenant.h"

namespace quantd {
namespace {

// Unlike clear_data(), this frees the memory.
std::string TakeData(v1::Blob& blob) {
  return std::exchange(*blob.mutable_data(), {});
}

// Adds a blob that comes without its data to `named`.
absl::Status SpillBlob(BlobStore& store, const Tenant& tenant, v1::Blob& blob,
                       std::set<BlobKey>& named) {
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
  named.insert(key);
  return absl::OkStatus();
}

absl::Status InlineGroups(const BlobStore& store, const Tenant& tenant,
                          uint64_t max_bytes,
                          const google::protobuf::Message& answer,
                          const std::vector<BlobGroup>& groups) {
  for (const BlobGroup& blobs : groups) {
    uint64_t at_least = answer.ByteSizeLong();
    for (const v1::Blob* blob : blobs) at_least += blob->digest().size_bytes();
    if (at_least > max_bytes) continue;

    for (v1::Blob* blob : blobs) {
      ASSIGN_OR_RETURN(const BlobKey key,
                       BlobKey::Parse(tenant, blob->digest()));
      ASSIGN_OR_RETURN(*blob->mutable_data(), store.ReadAll(key));
    }
    // Tags and lengths take a few bytes more.
    if (answer.ByteSizeLong() > max_bytes) {
      for (v1::Blob* blob : blobs) TakeData(*blob);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status SpillBlobs(BlobStore& store, const Tenant& tenant,
                        server::Work& work) {
  std::set<BlobKey> named;
  RETURN_IF_ERROR(ForEachBlob(work, [&](v1::Blob& blob) {
    return SpillBlob(store, tenant, blob, named);
  }));
  ASSIGN_OR_RETURN(const std::vector<BlobKey> absent,
                   KeepAll(store, std::vector(named.begin(), named.end())));
  if (absent.empty()) return absl::OkStatus();
  // To say where in the request the first of them is.
  return ForEachBlob(work, [&](v1::Blob& blob) -> absl::Status {
    ASSIGN_OR_RETURN(const BlobKey key, BlobKey::Parse(tenant, blob.digest()));
    if (!std::ranges::binary_search(absent, key)) return absl::OkStatus();
    return WithReason(kBlobMissing, absl::FailedPreconditionError(absl::StrCat(
                                        BlobAbsent(key).message(),
                                        "; send it with UploadBlob first")));
  });
}

absl::Status InlineBlobs(const BlobStore& store, const Tenant& tenant,
                         uint64_t max_bytes,
                         const google::protobuf::Message& answer,
                         v1::QuantizeModelResponse& result) {
  return InlineGroups(store, tenant, max_bytes, answer, BlobGroups(result));
}

absl::Status InlineBlobs(const BlobStore& store, const Tenant& tenant,
                         uint64_t max_bytes, v1::SplitModelResponse& answer) {
  return InlineGroups(store, tenant, max_bytes, answer, BlobGroups(answer));
}

}  // namespace quantd
