// Makes text safe to send. Messages and reports quote names from models, which
// may be any bytes of any length.
#ifndef QUANTD_SERVER_WIRE_TEXT_H_
#define QUANTD_SERVER_WIRE_TEXT_H_

#include <string>
#include <string_view>

#include "google/protobuf/message.h"

namespace quantd {

// Writes each byte that is not part of a UTF-8 character as "\xNN".
std::string EscapeInvalidUtf8(std::string_view text);

// The same for every string in a message, which would otherwise fail to parse.
void EscapeInvalidUtf8(google::protobuf::Message& message);

// Valid UTF-8 that fits in gRPC's trailers. A long message loses its middle.
std::string FitStatusMessage(std::string_view message);

}  // namespace quantd

#endif  // QUANTD_SERVER_WIRE_TEXT_H_
