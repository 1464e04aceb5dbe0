#ifndef QUANTD_SERVER_STORE_BUCKET_H_
#define QUANTD_SERVER_STORE_BUCKET_H_

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/store/object_store.h"
#include "server/store/s3_objects.h"

namespace quantd {

// Connects to s3://BUCKET/PREFIX, and marks a new prefix with the version of
// its layout. Refuses one that has contents but no mark, one that a newer
// release has marked, and a store that does not honour conditional writes.
absl::StatusOr<std::unique_ptr<ObjectStore>> OpenBucket(
    std::string_view url, OnStoreRequest on_request);

}  // namespace quantd

#endif  // QUANTD_SERVER_STORE_BUCKET_H_
