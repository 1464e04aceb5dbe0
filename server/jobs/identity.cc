#include "server/jobs/identity.h"

#include <random>
#include <string>

#include "absl/log/check.h"
#include "absl/strings/str_format.h"
#include "common/sha256.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "quantd/v1/service.pb.h"

namespace quantd {

std::string NewJobId() {
  std::random_device random;
  return absl::StrFormat("%08x%08x%08x%08x", random(), random(), random(),
                         random());
}

std::string Fingerprint(v1::QuantizeModelRequest request) {
  request.clear_request_id();
  request.clear_max_inline_bytes();
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream sink(&bytes);
    google::protobuf::io::CodedOutputStream stream(&sink);
    stream.SetSerializationDeterministic(true);  // Sorts the maps.
    CHECK(request.SerializeToCodedStream(&stream));
  }
  return Sha256Hex(bytes);
}

}  // namespace quantd
