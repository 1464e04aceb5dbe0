#include "client/cpp/data/wire.h"

#include "absl/status/status_macros.h"
#include "client/cpp/data/errors.h"
#include "google/protobuf/io/coded_stream.h"

namespace quantd {
namespace {

using google::protobuf::io::CodedInputStream;

enum WireType { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

CodedInputStream Open(std::string_view bytes) {
  return CodedInputStream(reinterpret_cast<const uint8_t*>(bytes.data()),
                          static_cast<int>(bytes.size()));
}

absl::Status Malformed() {
  return BadInput("it is truncated, or in another format");
}

}  // namespace

absl::Status ForEachField(
    std::string_view message,
    absl::FunctionRef<absl::Status(int, std::string_view)> visit) {
  CodedInputStream input = Open(message);
  while (!input.ExpectAtEnd()) {
    const uint32_t tag = input.ReadTag();
    int start = input.CurrentPosition();
    bool whole = false;
    switch (tag & 7) {
      case kVarint: {
        uint64_t value = 0;
        whole = input.ReadVarint64(&value);
        break;
      }
      case kDelimited: {
        int length = 0;
        whole = input.ReadVarintSizeAsInt(&length);
        start = input.CurrentPosition();
        whole = whole && input.Skip(length);
        break;
      }
      case kFixed64:
        whole = input.Skip(8);
        break;
      case kFixed32:
        whole = input.Skip(4);
        break;
      default:
        break;
    }
    const int number = static_cast<int>(tag >> 3);
    if (!whole || number == 0) return Malformed();
    RETURN_IF_ERROR(
        visit(number, message.substr(start, input.CurrentPosition() - start)));
  }
  return absl::OkStatus();
}

absl::Status ForEachField(
    std::string_view message, int number,
    absl::FunctionRef<absl::Status(std::string_view)> visit) {
  return ForEachField(message, [&](int found, std::string_view payload) {
    return found == number ? visit(payload) : absl::OkStatus();
  });
}

absl::Status ForEachVarint(std::string_view payload,
                           absl::FunctionRef<void(int64_t)> visit) {
  CodedInputStream input = Open(payload);
  while (!input.ExpectAtEnd()) {
    uint64_t value = 0;
    if (!input.ReadVarint64(&value)) return Malformed();
    visit(static_cast<int64_t>(value));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string_view> FindField(std::string_view message,
                                           int number) {
  std::string_view last;
  RETURN_IF_ERROR(ForEachField(message, number, [&](std::string_view payload) {
    last = payload;
    return absl::OkStatus();
  }));
  return last;
}

absl::StatusOr<int64_t> FindInteger(std::string_view message, int number,
                                    int64_t absent) {
  ASSIGN_OR_RETURN(const std::string_view payload, FindField(message, number));
  int64_t last = absent;
  RETURN_IF_ERROR(ForEachVarint(payload, [&](int64_t value) { last = value; }));
  return last;
}

}  // namespace quantd
