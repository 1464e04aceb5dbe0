#ifndef QUANTD_CLIENT_CPP_CLIENT_H_
#define QUANTD_CLIENT_CPP_CLIENT_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/cpp/data/file.h"
#include "client/cpp/request.h"
#include "quantd/v1/service.pb.h"

namespace quantd {

// A connection to a quantd server. Errors carry the server's status code.
// Thread-safe.
class Client {
 public:
  using ByteProgress = std::function<void(uint64_t done, uint64_t total)>;
  using JobProgress = std::function<void(const v1::Job&)>;

  // `address` is HOST:PORT or unix:PATH. Nothing is sent before the first call.
  // A request to `stop` ends uploads, downloads and waits with Cancelled.
  explicit Client(std::string address, std::stop_token stop = {});
  ~Client();

  // Sends the blobs that the server lacks, resuming any that it has in part.
  absl::Status Upload(const LocalBlobs& blobs,
                      const ByteProgress& on_progress = nullptr) const;

  // Returns the job's id.
  absl::StatusOr<std::string> Submit(v1::QuantizeModelRequest request) const;

  // Waits for a job's result, or its error. Ending the wait leaves the job be.
  absl::StatusOr<v1::QuantizeModelResponse> Wait(
      const std::string& job_id,
      const JobProgress& on_progress = nullptr) const;

  absl::Status Cancel(const std::string& job_id) const;

  // These wait for their answer.
  absl::StatusOr<v1::InspectModelResponse> Inspect(
      const v1::InspectModelRequest& request) const;
  absl::StatusOr<v1::CompareModelsResponse> Compare(
      const v1::CompareModelsRequest& request) const;
  absl::StatusOr<v1::SplitModelResponse> Split(
      const v1::SplitModelRequest& request) const;

  // Gives a blob to `sink`. Only a status of OK says that what the sink got
  // matches the digest.
  absl::Status Download(const v1::Blob& blob, ChunkSink sink) const;

 private:
  struct Connection;

  absl::Status UploadOne(const v1::MissingBlob& missing, const FileRange& range,
                         absl::FunctionRef<void(uint64_t)> on_sent) const;

  std::unique_ptr<Connection> connection_;
};

}  // namespace quantd

#endif  // QUANTD_CLIENT_CPP_CLIENT_H_
