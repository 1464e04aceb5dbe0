#ifndef QUANTD_SERVER_STORE_INPUT_CHECK_H_
#define QUANTD_SERVER_STORE_INPUT_CHECK_H_

#include "absl/status/status.h"
#include "server/store/blob_store.h"
#include "server/tenant.h"
#include "server/work.pb.h"

namespace quantd {

// Verifies every blob that the work names, so that one round of uploads mends
// them all. FailedPrecondition if any is missing or was damaged.
absl::Status VerifyInputs(const BlobStore& store, const Tenant& tenant,
                          server::Work& work, BlobStore::KeepGoing keep_going);

}  // namespace quantd

#endif  // QUANTD_SERVER_STORE_INPUT_CHECK_H_
