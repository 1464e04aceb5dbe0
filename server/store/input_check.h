#ifndef QUANTD_SERVER_STORE_INPUT_CHECK_H_
#define QUANTD_SERVER_STORE_INPUT_CHECK_H_

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "server/store/blob_store.h"
#include "server/tenant.h"
#include "server/work.pb.h"

namespace quantd {

// Each blob that the work names, once.
absl::StatusOr<std::vector<BlobKey>> InputsOf(const Tenant& tenant,
                                              server::Work& work);

// Verifies them all, so that one round of uploads mends any that are lost.
// FailedPrecondition if one is missing or was damaged.
absl::Status VerifyInputs(const BlobStore& store,
                          std::span<const BlobKey> inputs,
                          KeepGoing keep_going);

}  // namespace quantd

#endif  // QUANTD_SERVER_STORE_INPUT_CHECK_H_
