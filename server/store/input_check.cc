#include "server/store/input_check.h"

#include <set>
#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "server/errors.h"
#include "server/store/blob_fields.h"
#include "server/store/blob_key.h"

namespace quantd {

absl::StatusOr<std::vector<BlobKey>> InputsOf(const Tenant& tenant,
                                              server::Work& work) {
  std::set<BlobKey> keys;  // Many tensors may share a blob.
  RETURN_IF_ERROR(ForEachBlob(work, [&](v1::Blob& blob) -> absl::Status {
    ASSIGN_OR_RETURN(BlobKey key, BlobKey::Parse(tenant, blob.digest()));
    keys.insert(std::move(key));
    return absl::OkStatus();
  }));
  return std::vector(keys.begin(), keys.end());
}

absl::Status VerifyInputs(const BlobStore& store,
                          std::span<const BlobKey> inputs,
                          KeepGoing keep_going) {
  std::vector<absl::Status> results(inputs.size());
  RETURN_IF_ERROR(ForEachInParallel(
      inputs.size(), store.Concurrency(), keep_going,
      [&](size_t i, KeepGoing goes_on) {
        results[i] = store.Verify(inputs[i], goes_on);
        return IsLost(results[i]) ? absl::OkStatus() : results[i];
      }));
  absl::Status first_loss;
  for (const absl::Status& result : results) first_loss.Update(result);
  if (first_loss.ok()) return first_loss;
  return WithReason(kBlobMissing,
                    absl::FailedPreconditionError(absl::StrCat(
                        first_loss.message(), "; send the request again")));
}

}  // namespace quantd
