#ifndef QUANTD_CLIENT_CLI_SESSION_H_
#define QUANTD_CLIENT_CLI_SESSION_H_

#include <memory>
#include <stop_token>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "client/cli/flags.h"
#include "client/cli/progress.h"
#include "client/cpp/client.h"
#include "client/cpp/private_server.h"

namespace quantd {

// A command's connection to the server that its flags name, or to a private
// one. Once it is open, a signal requests a stop instead of ending the process.
class Session {
 public:
  static absl::StatusOr<Session> Open(const ServerFlags& flags,
                                      ProgressDisplay& progress);
  // Also uploads those of `blobs` that the server lacks.
  static absl::StatusOr<Session> Open(const ServerFlags& flags,
                                      const LocalBlobs& blobs,
                                      ProgressDisplay& progress);

  // For the commands about jobs, of which a private server would have none.
  static absl::StatusOr<Session> OpenShared(const ServerFlags& flags,
                                            ProgressDisplay& progress);

  const std::stop_token& stop() const { return stop_; }
  const Client& client() const { return client_; }
  bool interrupted() const { return stop_.stop_requested(); }

  // Shows the job's progress.
  absl::StatusOr<v1::Job> Wait(const std::string& job_id) const;

 private:
  Session(ProgressDisplay& progress, std::stop_token stop,
          std::unique_ptr<PrivateServer> server, Client client)
      : progress_(&progress),
        stop_(std::move(stop)),
        server_(std::move(server)),
        client_(std::move(client)) {}

  ProgressDisplay* progress_;
  std::stop_token stop_;
  std::unique_ptr<PrivateServer> server_;
  Client client_;
};

}  // namespace quantd

#endif  // QUANTD_CLIENT_CLI_SESSION_H_
