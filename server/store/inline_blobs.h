// Moves bytes between messages and the store. Jobs hold digests only.
#ifndef QUANTD_SERVER_STORE_INLINE_BLOBS_H_
#define QUANTD_SERVER_STORE_INLINE_BLOBS_H_

#include <cstdint>

#include "absl/status/status.h"
#include "google/protobuf/message.h"
#include "quantd/v1/service.pb.h"
#include "server/store/blob_store.h"
#include "server/tenant.h"

namespace quantd {

// Stores each blob that the request carries, and leaves its digest in its
// place. FailedPrecondition if the request names a blob that is not stored.
absl::Status SpillBlobs(BlobStore& store, const Tenant& tenant,
                        v1::QuantizeModelRequest& request);

// Gives all of the model's blobs their data, if `answer`, the message that
// holds the model, then stays within `max_bytes`. Otherwise gives none.
absl::Status InlineModel(const BlobStore& store, const Tenant& tenant,
                         uint64_t max_bytes,
                         const google::protobuf::Message& answer,
                         v1::Model& model);

}  // namespace quantd

#endif  // QUANTD_SERVER_STORE_INLINE_BLOBS_H_
