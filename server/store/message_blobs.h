// Keeps our own messages as blobs. Equal messages are one blob.
#ifndef QUANTD_SERVER_STORE_MESSAGE_BLOBS_H_
#define QUANTD_SERVER_STORE_MESSAGE_BLOBS_H_

#include "absl/status/statusor.h"
#include "google/protobuf/message_lite.h"
#include "quantd/v1/data.pb.h"
#include "server/store/blob_store.h"
#include "server/tenant.h"

namespace quantd {

v1::Digest DigestOfMessage(const Tenant& tenant,
                           const google::protobuf::MessageLite& message);

absl::StatusOr<BlobKey> PutMessage(
    BlobStore& store, const Tenant& tenant,
    const google::protobuf::MessageLite& message);

absl::Status ReadMessage(const BlobStore& store, const Tenant& tenant,
                         const v1::Digest& digest,
                         google::protobuf::MessageLite& message);

}  // namespace quantd

#endif  // QUANTD_SERVER_STORE_MESSAGE_BLOBS_H_
