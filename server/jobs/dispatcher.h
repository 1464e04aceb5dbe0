#ifndef QUANTD_SERVER_JOBS_DISPATCHER_H_
#define QUANTD_SERVER_JOBS_DISPATCHER_H_

#include <optional>
#include <stop_token>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "server/tenant.h"

namespace quantd {

// Decides which worker holds a job. It knows a job only as an activity: an id,
// which it hands out again and again until a worker completes it. Thread-safe.
class Dispatcher {
 public:
  struct Task {
    std::string activity_id;
    std::string token;
  };
  enum class Standing { kHeld, kCancelRequested, kLost };
  enum class Answer { kCompleted, kCanceled, kRetry };

  virtual ~Dispatcher() = default;

  // Does nothing while an activity with this id is open. Tenants take turns.
  virtual absl::Status Start(const Tenant& tenant,
                             const std::string& activity_id) = 0;

  // Empty after a while, an error or a request to stop.
  virtual std::optional<Task> Poll(const std::stop_token& stop) = 0;

  // These three give no error: if one is lost, a timeout takes its place. A
  // task counts as held while there is no answer.
  virtual Standing Heartbeat(const Task& task) = 0;
  virtual void Respond(const Task& task, Answer answer) = 0;
  virtual void RequestCancel(const std::string& activity_id) = 0;

  // Runs the function, unless another server runs its own just now.
  virtual void RunAlone(const std::stop_token& stop,
                        absl::FunctionRef<void()> run) = 0;
};

}  // namespace quantd

#endif  // QUANTD_SERVER_JOBS_DISPATCHER_H_
