#ifndef QUANTD_CLIENT_CLI_JSON_H_
#define QUANTD_CLIENT_CLI_JSON_H_

#include <string>

#include "absl/status/statusor.h"
#include "google/protobuf/message.h"

namespace quantd {

// A message for programs, with the field names of its .proto file.
absl::StatusOr<std::string> ToJson(const google::protobuf::Message& message,
                                   bool indented = true);

}  // namespace quantd

#endif  // QUANTD_CLIENT_CLI_JSON_H_
