#include "server/worker/channel.h"

#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "google/protobuf/message_lite.h"

namespace quantd {
namespace {

// Also how long a worker's memory grows unseen.
constexpr int kPollMilliseconds = 10;
constexpr uint32_t kMaxMessageBytes = std::numeric_limits<int32_t>::max();

absl::Status Closed() { return absl::UnavailableError("the channel closed"); }

absl::Status Malformed() {
  return absl::DataLossError("a message on the channel is malformed");
}

// One byte, with room for one descriptor beside it.
struct FileMessage {
  char byte = 0;
  iovec data = {&byte, 1};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  msghdr header = {.msg_iov = &data,
                   .msg_iovlen = 1,
                   .msg_control = control,
                   .msg_controllen = sizeof(control)};
};

}  // namespace

absl::Status Channel::SendFile(const UniqueFd& file) {
  FileMessage message;
  cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  rights->cmsg_len = CMSG_LEN(sizeof(int));
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  const int descriptor = file.get();
  std::memcpy(CMSG_DATA(rights), &descriptor, sizeof(descriptor));
  return sendmsg(socket_.get(), &message.header, MSG_DONTWAIT | MSG_NOSIGNAL) ==
                 1
             ? absl::OkStatus()
             : Closed();
}

absl::StatusOr<UniqueFd> Channel::ReceiveFile() {
  FileMessage message;
  if (TEMP_FAILURE_RETRY(recvmsg(socket_.get(), &message.header, 0)) != 1) {
    return Closed();
  }
  const cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  if (rights == nullptr) return Malformed();
  int descriptor = -1;
  std::memcpy(&descriptor, CMSG_DATA(rights), sizeof(descriptor));
  return UniqueFd(descriptor);
}

absl::Status Channel::Send(const google::protobuf::MessageLite& message,
                           KeepWaiting keep_waiting) {
  std::string bytes;
  if (!message.SerializeToString(&bytes)) return Malformed();
  const auto size = static_cast<uint32_t>(bytes.size());
  RETURN_IF_ERROR(SendBytes(
      {reinterpret_cast<const char*>(&size), sizeof(size)}, keep_waiting));
  return SendBytes(bytes, keep_waiting);
}

absl::Status Channel::Receive(google::protobuf::MessageLite& message,
                              KeepWaiting keep_waiting) {
  uint32_t size = 0;
  RETURN_IF_ERROR(
      ReceiveBytes(reinterpret_cast<char*>(&size), sizeof(size), keep_waiting));
  if (size > kMaxMessageBytes) return Malformed();
  std::string bytes(size, '\0');
  RETURN_IF_ERROR(ReceiveBytes(bytes.data(), size, keep_waiting));
  return message.ParseFromString(bytes) ? absl::OkStatus() : Malformed();
}

absl::Status Channel::Await(int16_t poll_events, KeepWaiting keep_waiting) {
  pollfd wanted = {.fd = socket_.get(), .events = poll_events};
  while (keep_waiting()) {
    if (poll(&wanted, 1, kPollMilliseconds) > 0) return absl::OkStatus();
  }
  return absl::CancelledError("the wait was given up");
}

absl::Status Channel::SendBytes(std::string_view bytes,
                                KeepWaiting keep_waiting) {
  while (!bytes.empty()) {
    RETURN_IF_ERROR(Await(POLLOUT, keep_waiting));
    const ssize_t count = send(socket_.get(), bytes.data(), bytes.size(),
                               MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count < 0 && errno == EAGAIN) continue;
    if (count < 0) return Closed();
    bytes.remove_prefix(count);
  }
  return absl::OkStatus();
}

absl::Status Channel::ReceiveBytes(char* bytes, size_t size,
                                   KeepWaiting keep_waiting) {
  while (size > 0) {
    RETURN_IF_ERROR(Await(POLLIN, keep_waiting));
    const ssize_t count = recv(socket_.get(), bytes, size, MSG_DONTWAIT);
    if (count < 0 && errno == EAGAIN) continue;
    if (count <= 0) return Closed();
    bytes += count;
    size -= count;
  }
  return absl::OkStatus();
}

}  // namespace quantd
