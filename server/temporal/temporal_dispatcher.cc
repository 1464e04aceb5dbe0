#include "server/temporal/temporal_dispatcher.h"

#include <unistd.h>

#include <climits>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "common/random_name.h"
#include "google/protobuf/util/time_util.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/generic/generic_stub_callback.h"
#include "grpcpp/impl/proto_utils.h"
#include "grpcpp/security/credentials.h"
#include "server/periodic.h"
#include "server/rpc/tls_files.h"
#include "server/store/files.h"
#include "server/temporal/temporal.pb.h"

namespace quantd {
namespace {

using google::protobuf::MessageLite;

// Temporal wants some limit. The one that counts is the worker's own.
constexpr absl::Duration kNoTimeLimit = absl::Hours(24 * 365);
constexpr absl::Duration kCallTimeout = absl::Seconds(10);
constexpr absl::Duration kHeartbeatCallTimeout = absl::Seconds(2);
// Temporal answers an idle poll after 60 s, or shortly before its deadline.
constexpr absl::Duration kJobPoll = absl::Seconds(70);
constexpr absl::Duration kCollectionPoll = absl::Seconds(5);

google::protobuf::Duration ToProto(absl::Duration duration) {
  return google::protobuf::util::TimeUtil::MillisecondsToDuration(
      absl::ToInt64Milliseconds(duration));
}

std::string Identity() {
  char host[HOST_NAME_MAX + 1] = {};
  gethostname(host, HOST_NAME_MAX);
  return absl::StrCat(getpid(), "@", host);
}

// No message holds the key, or the path, which could be a key given by mistake.
absl::StatusOr<std::string> ReadApiKey(const std::string& path) {
  std::string key = ReadFile(path).value_or("");
  absl::StripAsciiWhitespace(&key);
  if (!key.empty() && std::ranges::all_of(key, absl::ascii_isgraph)) return key;
  return absl::InvalidArgumentError(
      "--temporal-api-key-file: expected a readable file that holds one word "
      "of printable ASCII");
}

absl::StatusOr<std::shared_ptr<grpc::Channel>> OpenChannel(
    const TemporalOptions& options) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  // Notices a Temporal whose machine has vanished. It allows a ping every 10 s.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
  auto credentials = grpc::InsecureChannelCredentials();
  if (options.tls || !(options.tls_ca + options.tls_cert +
                       options.tls_server_name + options.api_key_file)
                          .empty()) {
    ASSIGN_OR_RETURN(const TlsFiles files,
                     ReadTlsFiles({"--temporal-tls-cert", options.tls_cert},
                                  {"--temporal-tls-key", options.tls_key},
                                  {"--temporal-tls-ca", options.tls_ca}));
    credentials =
        grpc::SslCredentials({.pem_root_certs = files.authorities,
                              .pem_private_key = files.private_key,
                              .pem_cert_chain = files.certificate_chain});
    if (!options.tls_server_name.empty()) {
      arguments.SetSslTargetNameOverride(options.tls_server_name);
    }
  }
  return grpc::CreateCustomChannel(options.address, credentials, arguments);
}

class TemporalDispatcher final : public Dispatcher {
 public:
  TemporalDispatcher(TemporalOptions options,
                     std::shared_ptr<grpc::Channel> channel, Metrics& metrics)
      : options_(std::move(options)),
        channel_(std::move(channel)),
        metrics_(metrics) {}

  absl::Status Start(const Tenant& tenant,
                     const std::string& activity_id) override {
    return StartOn(options_.task_queue, activity_id, tenant.name());
  }
  std::optional<Task> Poll(const std::stop_token& stop) override {
    return PollOn(options_.task_queue, kJobPoll, stop);
  }
  Standing Heartbeat(const Task& task) override;
  void Respond(const Task& task, Answer answer) override;
  void RequestCancel(const std::string& activity_id) override;
  void RunAlone(const std::stop_token& stop,
                absl::FunctionRef<void()> run) override;

 private:
  absl::Status StartOn(const std::string& task_queue,
                       const std::string& activity_id,
                       const std::string& fairness_key);
  std::optional<Task> PollOn(const std::string& task_queue,
                             absl::Duration patience,
                             const std::stop_token& stop);
  absl::Status Call(const std::string& method, const MessageLite& request,
                    MessageLite& response, absl::Duration timeout,
                    const std::stop_token& stop = {});
  template <typename Request>
  Request NewRequest() const;

  const TemporalOptions options_;
  const std::string identity_ = Identity();
  const std::shared_ptr<grpc::Channel> channel_;
  Metrics& metrics_;
};

template <typename Request>
Request TemporalDispatcher::NewRequest() const {
  Request request;
  request.set_namespace_(options_.name_space);
  request.set_identity(identity_);
  return request;
}

absl::Status TemporalDispatcher::StartOn(const std::string& task_queue,
                                         const std::string& activity_id,
                                         const std::string& fairness_key) {
  auto request = NewRequest<temporal::StartActivityExecutionRequest>();
  request.set_request_id(RandomName());
  request.set_activity_id(activity_id);
  request.mutable_activity_type()->set_name("quantd");
  request.mutable_task_queue()->set_name(task_queue);
  request.mutable_priority()->set_fairness_key(fairness_key);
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

std::optional<TemporalDispatcher::Task> TemporalDispatcher::PollOn(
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

TemporalDispatcher::Standing TemporalDispatcher::Heartbeat(const Task& task) {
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

void TemporalDispatcher::Respond(const Task& task, Answer answer) {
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

void TemporalDispatcher::RequestCancel(const std::string& activity_id) {
  auto request = NewRequest<temporal::RequestCancelActivityExecutionRequest>();
  request.set_activity_id(activity_id);
  request.set_request_id(RandomName());
  temporal::IgnoredResponse response;
  Call("RequestCancelActivityExecution", request, response, kCallTimeout)
      .IgnoreError();
}

void TemporalDispatcher::RunAlone(const std::stop_token& stop,
                                  absl::FunctionRef<void()> run) {
  // Also the name of a task queue, so that it never waits behind jobs.
  const std::string id = options_.task_queue + "-collect-garbage";
  if (stop.stop_requested() || !StartOn(id, id, "").ok()) return;
  const std::optional<Task> task = PollOn(id, kCollectionPoll, stop);
  if (!task) return;
  {
    // If the lease is lost all the same, two collections at once do no harm.
    const absl::Duration pause = options_.lease_timeout / 4;
    const Periodic heartbeat(
        pause, pause, [&](const absl::Notification&) { Heartbeat(*task); });
    run();
  }
  Respond(*task, Answer::kCompleted);
}

absl::Status TemporalDispatcher::Call(const std::string& method,
                                      const MessageLite& request,
                                      MessageLite& response,
                                      absl::Duration timeout,
                                      const std::stop_token& stop) {
  grpc::ClientContext context;
  context.set_deadline(absl::ToChronoTime(absl::Now() + timeout));
  context.AddMetadata("temporal-namespace", options_.name_space);
  // Read each time, so that a rotated key needs no restart. Without one,
  // Temporal's refusal says what is wrong.
  if (!options_.api_key_file.empty()) {
    if (const auto key = ReadApiKey(options_.api_key_file); key.ok()) {
      context.AddMetadata("authorization", "Bearer " + *key);
    }
  }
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

}  // namespace

absl::StatusOr<std::unique_ptr<Dispatcher>> ConnectTemporal(
    const TemporalOptions& options, Metrics& metrics) {
  if (!std::ranges::all_of(options.name_space, absl::ascii_isprint)) {
    return absl::InvalidArgumentError(
        "--temporal-namespace: expected printable ASCII");
  }
  if (!options.api_key_file.empty()) {
    RETURN_IF_ERROR(ReadApiKey(options.api_key_file).status());
  }
  ASSIGN_OR_RETURN(std::shared_ptr<grpc::Channel> channel,
                   OpenChannel(options));
  return std::make_unique<TemporalDispatcher>(options, std::move(channel),
                                              metrics);
}

}  // namespace quantd
