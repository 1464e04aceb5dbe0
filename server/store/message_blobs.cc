#include "server/store/message_blobs.h"

#include <string>

#include "absl/status/status_macros.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "server/errors.h"

namespace quantd {
namespace {

using google::protobuf::MessageLite;

std::string Serialize(const MessageLite& message) {
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream sink(&bytes);
    google::protobuf::io::CodedOutputStream stream(&sink);
    stream.SetSerializationDeterministic(true);               // Sorts the maps.
    if (!message.SerializeToCodedStream(&stream)) return "";  // At 2 GiB.
  }
  return bytes;
}

}  // namespace

v1::Digest DigestOfMessage(const Tenant& tenant, const MessageLite& message) {
  return BlobKey::Of(tenant, Serialize(message)).ToDigest();
}

absl::StatusOr<BlobKey> PutMessage(BlobStore& store, const Tenant& tenant,
                                   const MessageLite& message) {
  const std::string bytes = Serialize(message);
  if (bytes.empty()) {
    return absl::InvalidArgumentError("the request is too large to store");
  }
  return store.Put(tenant, bytes);
}

absl::Status ReadMessage(const BlobStore& store, const Tenant& tenant,
                         const v1::Digest& digest, MessageLite& message) {
  ASSIGN_OR_RETURN(const BlobKey key, BlobKey::Parse(tenant, digest));
  ASSIGN_OR_RETURN(const std::string bytes, store.ReadAll(key));
  if (message.ParseFromString(bytes)) return absl::OkStatus();
  return DataDamaged(key.Describe() + " is not the expected message");
}

}  // namespace quantd
