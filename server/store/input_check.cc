#include "server/store/input_check.h"

#include <set>
#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "server/errors.h"
#include "server/store/blob_fields.h"
#include "server/store/blob_key.h"

namespace quantd {

absl::Status VerifyInputs(const BlobStore& store, const Tenant& tenant,
                          server::Work& work, BlobStore::KeepGoing keep_going) {
  std::set<std::string> seen;  // Many tensors may share a blob.
  absl::Status first_loss;
  RETURN_IF_ERROR(ForEachBlob(work, [&](v1::Blob& blob) -> absl::Status {
    ASSIGN_OR_RETURN(const BlobKey key, BlobKey::Parse(tenant, blob.digest()));
    if (!seen.insert(key.sha256()).second) return absl::OkStatus();
    absl::Status status = store.Verify(key, keep_going);
    if (!IsLost(status)) return status;
    first_loss.Update(status);
    return absl::OkStatus();
  }));
  if (first_loss.ok()) return first_loss;
  return WithReason(kBlobMissing,
                    absl::FailedPreconditionError(absl::StrCat(
                        first_loss.message(), "; send the request again")));
}

}  // namespace quantd
