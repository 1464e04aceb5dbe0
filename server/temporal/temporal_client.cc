#include "server/temporal/temporal_client.h"

#include <unistd.h>

#include <climits>

#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "common/random_name.h"
#include "google/protobuf/util/time_util.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/generic/generic_stub_callback.h"
#include "grpcpp/impl/proto_utils.h"
#include "grpcpp/security/credentials.h"
#include "server/temporal/temporal.pb.h"

namespace quantd {
namespace {

using google::protobuf::MessageLite;

// Temporal wants some limit. The one that counts is the worker's own.
constexpr absl::Duration kNoTimeLimit = absl::Hours(24 * 365);
constexpr absl::Duration kCallTimeout = absl::Seconds(10);
// The worker's limits go unwatched while a heartbeat waits.
constexpr absl::Duration kHeartbeatCallTimeout = absl::Seconds(2);

google::protobuf::Duration ToProto(absl::Duration duration) {
  return google::protobuf::util::TimeUtil::MillisecondsToDuration(
      absl::ToInt64Milliseconds(duration));
}

std::string Identity() {
  char host[HOST_NAME_MAX + 1] = {};
  gethostname(host, HOST_NAME_MAX);
  return absl::StrCat(getpid(), "@", host);
}

}  // namespace

TemporalClient::TemporalClient(const TemporalOptions& options, Metrics& metrics)
    : options_(options), identity_(Identity()), metrics_(metrics) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  // Notices a Temporal whose machine has vanished. It allows a ping every 10 s.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
  channel_ = grpc::CreateCustomChannel(
      options.address, grpc::InsecureChannelCredentials(), arguments);
}

template <typename Request>
Request TemporalClient::NewRequest() const {
  Request request;
  request.set_namespace_(options_.name_space);
  request.set_identity(identity_);
  return request;
}

absl::Status TemporalClient::Start(const std::string& task_queue,
                                   const std::string& activity_id) {
  auto request = NewRequest<temporal::StartActivityExecutionRequest>();
  request.set_request_id(RandomName());
  request.set_activity_id(activity_id);
  request.mutable_activity_type()->set_name("quantd");
  request.mutable_task_queue()->set_name(task_queue);
  *request.mutable_start_to_close_timeout() = ToProto(kNoTimeLimit);
  *request.mutable_heartbeat_timeout() = ToProto(options_.lease_timeout);
  temporal::RetryPolicy& retries = *request.mutable_retry_policy();
  *retries.mutable_initial_interval() = ToProto(absl::Milliseconds(100));
  retries.set_backoff_coefficient(2);
  *retries.mutable_maximum_interval() = ToProto(absl::Seconds(10));
  request.set_id_reuse_policy(temporal::ID_REUSE_POLICY_ALLOW_DUPLICATE);
  request.set_id_conflict_policy(temporal::ID_CONFLICT_POLICY_USE_EXISTING);
  temporal::IgnoredResponse response;
  const absl::Status status =
      Call("StartActivityExecution", request, response, kCallTimeout);
  if (status.ok()) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat("Temporal did not take the job: ", status.message()));
}

std::optional<TemporalClient::Task> TemporalClient::Poll(
    const std::string& task_queue, absl::Duration patience,
    const std::stop_token& stop) {
  auto request = NewRequest<temporal::PollActivityTaskQueueRequest>();
  request.mutable_task_queue()->set_name(task_queue);
  temporal::PollActivityTaskQueueResponse response;
  if (!Call("PollActivityTaskQueue", request, response, patience, stop).ok() ||
      response.task_token().empty()) {
    return std::nullopt;
  }
  return Task{response.activity_id(), response.task_token()};
}

TemporalClient::Standing TemporalClient::Heartbeat(const Task& task) {
  auto request = NewRequest<temporal::TaskRequest>();
  request.set_task_token(task.token);
  temporal::RecordActivityTaskHeartbeatResponse response;
  if (absl::IsNotFound(Call("RecordActivityTaskHeartbeat", request, response,
                            kHeartbeatCallTimeout))) {
    return Standing::kLost;
  }
  return response.cancel_requested() ? Standing::kCancelRequested
                                     : Standing::kHeld;
}

void TemporalClient::Respond(const Task& task, Answer answer) {
  auto request = NewRequest<temporal::TaskRequest>();
  request.set_task_token(task.token);
  std::string method = answer == Answer::kCanceled
                           ? "RespondActivityTaskCanceled"
                           : "RespondActivityTaskCompleted";
  if (answer == Answer::kRetry) {
    method = "RespondActivityTaskFailed";
    request.mutable_failure()->set_message("the job went back to the queue");
    request.mutable_failure()->mutable_application_failure_info();
  }
  temporal::IgnoredResponse response;
  Call(method, request, response, kCallTimeout).IgnoreError();
}

void TemporalClient::RequestCancel(const std::string& activity_id) {
  auto request = NewRequest<temporal::RequestCancelActivityExecutionRequest>();
  request.set_activity_id(activity_id);
  request.set_request_id(RandomName());
  temporal::IgnoredResponse response;
  Call("RequestCancelActivityExecution", request, response, kCallTimeout)
      .IgnoreError();
}

absl::Status TemporalClient::Call(const std::string& method,
                                  const MessageLite& request,
                                  MessageLite& response, absl::Duration timeout,
                                  const std::stop_token& stop) {
  grpc::ClientContext context;
  context.set_deadline(absl::ToChronoTime(absl::Now() + timeout));
  const std::stop_callback on_stop(stop, [&context] { context.TryCancel(); });
  const std::string path =
      "/temporal.api.workflowservice.v1.WorkflowService/" + method;
  absl::Status status;
  absl::Notification done;
  grpc::TemplatedGenericStubCallback<MessageLite, MessageLite>(channel_)
      .UnaryCall(&context, path, {}, &request, &response,
                 [&](const grpc::Status& result) {
                   status = {static_cast<absl::StatusCode>(result.error_code()),
                             result.error_message()};
                   done.Notify();
                 });
  done.WaitForNotification();
  // An activity that has moved on is no fault. A missing namespace is.
  const bool moved_on =
      (absl::IsNotFound(status) || absl::IsFailedPrecondition(status)) &&
      !method.starts_with("Start") && !method.starts_with("Poll");
  if (!status.ok() && !moved_on && !stop.stop_requested()) {
    metrics_.queue_errors.Increment();
    LOG_EVERY_N_SEC(ERROR, 10)
        << "Temporal at " << options_.address << " failed " << method << ": "
        << status.message();
  }
  return status;
}

}  // namespace quantd
