// The channel under a Client, and when its calls are tried again.
#ifndef QUANTD_CLIENT_CPP_CONNECTION_H_
#define QUANTD_CLIENT_CPP_CONNECTION_H_

#include <grpcpp/client_context.h>

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "client/cpp/client_options.h"
#include "quantd/v1/service.grpc.pb.h"

namespace quantd {

// Whether the server gave this reason for an error, such as "BLOB_MISSING".
bool HasReason(const absl::Status& status, std::string_view reason);
absl::Status WithServerReason(absl::Status status, std::string_view reason);

// One try at an operation, which may take several calls in turn.
class Attempt {
 public:
  Attempt(const std::string& token, std::stop_token stop)
      : token_(token), stop_(std::move(stop)) {}

  // For the next call. It bears the token, and is cancelled by a request to
  // stop.
  grpc::ClientContext& NewContext();

  // What the server sent after the last call. Empty if it sent none.
  std::string Trailer(const char* key) const;

  // Set by an attempt that got somewhere before it failed, to renew the
  // patience.
  bool made_progress = false;

 private:
  const std::string& token_;
  std::stop_token stop_;
  std::optional<grpc::ClientContext> context_;
  std::optional<std::stop_callback<std::function<void()>>> on_stop_;
};

// Thread-safe.
class Connection {
 public:
  // What a request to stop does to a call that is under way.
  enum class OnStop { kCancel, kFinish };

  explicit Connection(ClientOptions options);

  v1::Quantizer::Stub& stub() const { return *stub_; }

  // Tells the user, if the options ask for that.
  void NoteRetry(const absl::Status& cause) const;

  // Runs `call` until it succeeds, fails for good, or patience runs out.
  absl::Status Retry(absl::FunctionRef<grpc::Status(Attempt&)> call,
                     OnStop on_stop = OnStop::kCancel) const;

 private:
  absl::Status ToStatus(const grpc::Status& status,
                        const Attempt& attempt) const;

  ClientOptions options_;
  std::unique_ptr<v1::Quantizer::Stub> stub_;
  mutable std::atomic<bool> has_answered_ = false;
};

}  // namespace quantd

#endif  // QUANTD_CLIENT_CPP_CONNECTION_H_
