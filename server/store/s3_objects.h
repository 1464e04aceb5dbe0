#ifndef QUANTD_SERVER_STORE_S3_OBJECTS_H_
#define QUANTD_SERVER_STORE_S3_OBJECTS_H_

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "server/store/object_store.h"

namespace quantd {

struct BucketAddress {
  std::string bucket;
  std::string prefix;  // Empty, or ends in "/".
};

// Is told of each request, such as "GET", and whether the store failed it.
using OnStoreRequest = std::function<void(std::string_view, bool)>;

// The endpoint, the region and the credentials come from where the AWS SDK
// looks for them. Nothing is sent before the first call.
std::unique_ptr<ObjectStore> ConnectS3Objects(BucketAddress address,
                                              OnStoreRequest on_request);

}  // namespace quantd

#endif  // QUANTD_SERVER_STORE_S3_OBJECTS_H_
