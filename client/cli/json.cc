#include "client/cli/json.h"

#include "absl/status/status_macros.h"
#include "google/protobuf/json/json.h"

namespace quantd {

absl::StatusOr<std::string> ToJson(const google::protobuf::Message& message,
                                   bool indented) {
  google::protobuf::json::PrintOptions options;
  options.add_whitespace = indented;
  options.always_print_fields_with_no_presence = true;
  options.preserve_proto_field_names = true;
  options.unquote_int64_if_possible = true;
  std::string json;
  RETURN_IF_ERROR(
      google::protobuf::json::MessageToJsonString(message, &json, options));
  return json;
}

}  // namespace quantd
