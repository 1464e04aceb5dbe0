// Moves bytes between messages and the store. Jobs hold digests only.
#ifndef QUANTD_SERVER_STORE_INLINE_BLOBS_H_
#define QUANTD_SERVER_STORE_INLINE_BLOBS_H_

#include <cstdint>

#include "absl/status/status.h"
#include "google/protobuf/message.h"
#include "server/store/blob_store.h"
#include "server/tenant.h"
#include "server/work.pb.h"

namespace quantd {

// Stores each blob that the work carries, and leaves its digest in its place.
// FailedPrecondition if the work names a blob that is not stored.
absl::Status SpillBlobs(BlobStore& store, const Tenant& tenant,
                        server::Work& work);

// Gives the blobs of `result` their data while `answer`, the message that holds
// it, stays within `max_bytes`: the model's, then the plan's, then those of the
// parts and stages. A model or plan gets the data of all its blobs or of none.
absl::Status InlineBlobs(const BlobStore& store, const Tenant& tenant,
                         uint64_t max_bytes,
                         const google::protobuf::Message& answer,
                         v1::QuantizeModelResponse& result);

absl::Status InlineBlobs(const BlobStore& store, const Tenant& tenant,
                         uint64_t max_bytes, v1::SplitModelResponse& answer);

}  // namespace quantd

#endif  // QUANTD_SERVER_STORE_INLINE_BLOBS_H_
