// Quantizes a model on a server, through the installed C++ client.

#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <string>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "quantd/client.h"
#include "quantd/output.h"

namespace {

absl::Status Quantize(const std::string& server,
                      const std::filesystem::path& model_path,
                      const std::filesystem::path& samples_path,
                      const std::filesystem::path& output_path) {
  ABSL_ASSIGN_OR_RETURN(const quantd::LocalModel model,
                        quantd::ReadLocalModel(model_path));
  ABSL_ASSIGN_OR_RETURN(const quantd::Dataset samples,
                        quantd::ReadDataset(samples_path, model.inputs));

  quantd::LocalBlobs blobs;
  quantd::v1::QuantizeModelRequest request;
  ABSL_ASSIGN_OR_RETURN(*request.mutable_model(),
                        quantd::AddModel(model, blobs));
  ABSL_ASSIGN_OR_RETURN(*request.mutable_calibration(),
                        quantd::AddBatches(samples, model, blobs));

  ABSL_ASSIGN_OR_RETURN(const quantd::Client client,
                        quantd::Client::Create({.address = server}));
  ABSL_ASSIGN_OR_RETURN(const std::string id, client.Submit(request, blobs));
  ABSL_ASSIGN_OR_RETURN(const quantd::v1::Job job, client.Wait(id));
  ABSL_ASSIGN_OR_RETURN(const quantd::v1::QuantizeModelResponse result,
                        quantd::ResultOf(job));

  // A job that misses its accuracy ends well, but with no model.
  const quantd::v1::Verdict& verdict = result.report().verdict();
  if (!verdict.passed()) return absl::AbortedError(verdict.summary());
  std::cout << verdict.summary() << '\n';

  quantd::OutputSet files;
  ABSL_RETURN_IF_ERROR(files.AddModel(client, result.model(), output_path));
  return files.Commit();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 5) {
    std::cerr << "Usage: quantize SERVER MODEL SAMPLES OUTPUT\n";
    return EXIT_FAILURE;
  }
  const absl::Status status = Quantize(argv[1], argv[2], argv[3], argv[4]);
  if (status.ok()) return EXIT_SUCCESS;
  std::cerr << status.message() << '\n';
  return EXIT_FAILURE;
}
