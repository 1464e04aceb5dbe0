#ifndef QUANTD_SERVER_TEMPORAL_TEMPORAL_CLIENT_H_
#define QUANTD_SERVER_TEMPORAL_TEMPORAL_CLIENT_H_

#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "google/protobuf/message_lite.h"
#include "server/metrics.h"
#include "server/options.h"

namespace grpc {
class Channel;
}  // namespace grpc

namespace quantd {

// Temporal's standalone activities. An activity here is only an id, which
// Temporal hands out again and again until a worker completes it. Thread-safe.
class TemporalClient {
 public:
  struct Task {
    std::string activity_id;
    std::string token;
  };
  enum class Standing { kHeld, kCancelRequested, kLost };
  enum class Answer { kCompleted, kCanceled, kRetry };

  // Connects at the first call, and again after any failure.
  TemporalClient(const TemporalOptions& options, Metrics& metrics);

  // Does nothing while an activity with this id is open. An attempt is over
  // once it has been silent for the lease timeout.
  absl::Status Start(const std::string& task_queue,
                     const std::string& activity_id);

  // Empty after `patience`, an error or a request to stop.
  std::optional<Task> Poll(const std::string& task_queue,
                           absl::Duration patience,
                           const std::stop_token& stop);

  // These three give no error: if one is lost, a timeout takes its place. A
  // task counts as held while Temporal does not answer.
  Standing Heartbeat(const Task& task);
  void Respond(const Task& task, Answer answer);
  void RequestCancel(const std::string& activity_id);

 private:
  absl::Status Call(const std::string& method,
                    const google::protobuf::MessageLite& request,
                    google::protobuf::MessageLite& response,
                    absl::Duration timeout, const std::stop_token& stop = {});
  template <typename Request>
  Request NewRequest() const;

  const TemporalOptions options_;
  const std::string identity_;
  Metrics& metrics_;
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace quantd

#endif  // QUANTD_SERVER_TEMPORAL_TEMPORAL_CLIENT_H_
