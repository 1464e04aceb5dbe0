#ifndef QUANTD_SERVER_WORKER_CHANNEL_H_
#define QUANTD_SERVER_WORKER_CHANNEL_H_

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "google/protobuf/message_lite.h"
#include "server/unique_fd.h"

namespace quantd {

// Where a worker process finds its end of the channel.
inline constexpr int kWorkerChannelFd = 3;

// Length-delimited messages over one end of a socket pair. Not thread-safe.
//
// A call gives Unavailable if the other end is gone, and Cancelled as soon as
// `keep_waiting` returns false. After either the channel is of no more use.
class Channel {
 public:
  // Asked before each wait, and so at least 20 times a second.
  using KeepWaiting = absl::FunctionRef<bool()>;

  explicit Channel(UniqueFd socket) : socket_(std::move(socket)) {}

  absl::Status Send(const google::protobuf::MessageLite& message,
                    KeepWaiting keep_waiting);
  absl::Status Receive(google::protobuf::MessageLite& message,
                       KeepWaiting keep_waiting);

  // In place of messages, a channel may carry open files. Sending one never
  // waits, and receiving one waits until the other end is gone.
  absl::Status SendFile(const UniqueFd& file);
  absl::StatusOr<UniqueFd> ReceiveFile();

 private:
  absl::Status Await(int16_t poll_events, KeepWaiting keep_waiting);
  absl::Status SendBytes(std::string_view bytes, KeepWaiting keep_waiting);
  absl::Status ReceiveBytes(char* bytes, size_t size, KeepWaiting keep_waiting);

  UniqueFd socket_;
};

}  // namespace quantd

#endif  // QUANTD_SERVER_WORKER_CHANNEL_H_
