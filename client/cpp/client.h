#ifndef QUANTD_CLIENT_CPP_CLIENT_H_
#define QUANTD_CLIENT_CPP_CLIENT_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/cpp/client_options.h"
#include "client/cpp/data/file.h"
#include "client/cpp/request.h"
#include "quantd/v1/service.pb.h"

namespace quantd {

class Connection;

// Calls a quantd server. Each call carries on through a restart of the server,
// and waits when it is asked to. Errors have the server's status code.
// Thread-safe.
class Client {
 public:
  using ByteProgress = std::function<void(uint64_t done, uint64_t total)>;
  using JobProgress = std::function<void(const v1::Job&)>;

  // Nothing is sent before the first call.
  static absl::StatusOr<Client> Create(ClientOptions options);

  // Sends the blobs that the server lacks, resuming any that it has in part.
  absl::Status Upload(const LocalBlobs& blobs,
                      const ByteProgress& on_progress = nullptr) const;

  // These four upload `blobs` if the server turns out to lack one.

  // Returns the job's id. A request without a `request_id` gets a random one,
  // so that sending it again cannot make a second job.
  absl::StatusOr<std::string> Submit(v1::QuantizeModelRequest request,
                                     const LocalBlobs& blobs) const;
  absl::StatusOr<v1::InspectModelResponse> Inspect(
      const v1::InspectModelRequest& request, const LocalBlobs& blobs) const;
  absl::StatusOr<v1::CompareModelsResponse> Compare(
      const v1::CompareModelsRequest& request, const LocalBlobs& blobs) const;
  absl::StatusOr<v1::SplitModelResponse> Split(
      const v1::SplitModelRequest& request, const LocalBlobs& blobs) const;

  // Submits, and gives the job's id to `collect`, which waits for the job and
  // downloads its files. If that fails because the server has lost an input or
  // the result, does both once more.
  absl::Status SubmitAndCollect(
      const v1::QuantizeModelRequest& request, const LocalBlobs& blobs,
      absl::FunctionRef<absl::Status(const std::string&)> collect) const;

  // Gives the job once it has ended, in whatever way. Ending the wait leaves
  // the job be.
  absl::StatusOr<v1::Job> Wait(const std::string& job_id,
                               const JobProgress& on_progress = nullptr) const;
  absl::StatusOr<v1::Job> Get(const std::string& job_id) const;
  absl::StatusOr<v1::ListJobsResponse> List(
      const v1::ListJobsRequest& request) const;
  // Is tried once even after a request to stop.
  absl::StatusOr<v1::Job> Cancel(const std::string& job_id) const;
  absl::Status Delete(const std::string& job_id) const;

  // Gives a blob to `sink`. Only a status of OK says that what the sink got
  // matches the digest.
  absl::Status Download(const v1::Blob& blob, ChunkSink sink) const;

 private:
  explicit Client(std::shared_ptr<const Connection> connection)
      : connection_(std::move(connection)) {}

  std::shared_ptr<const Connection> connection_;
};

// The result of a job that has ended, or its error.
absl::StatusOr<v1::QuantizeModelResponse> ResultOf(v1::Job job);

}  // namespace quantd

#endif  // QUANTD_CLIENT_CPP_CLIENT_H_
