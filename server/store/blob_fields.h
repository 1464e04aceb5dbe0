// Finds the blobs in requests and answers.
#ifndef QUANTD_SERVER_STORE_BLOB_FIELDS_H_
#define QUANTD_SERVER_STORE_BLOB_FIELDS_H_

#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "server/work.pb.h"

namespace quantd {

// Stops at the first error, and says in it where in the request the blob is.
// Refuses a request that lacks a model.
absl::Status ForEachBlob(server::Work& work,
                         absl::FunctionRef<absl::Status(v1::Blob&)> visit);

// The blobs of one model or plan.
using BlobGroup = std::vector<v1::Blob*>;

// The most wanted first.
std::vector<BlobGroup> BlobGroups(v1::QuantizeModelResponse& answer);
std::vector<BlobGroup> BlobGroups(v1::SplitModelResponse& answer);

}  // namespace quantd

#endif  // QUANTD_SERVER_STORE_BLOB_FIELDS_H_
