#include "client/cli/quantize.h"

#include <unistd.h>

#include <filesystem>
#include <iostream>
#include <memory>
#include <stop_token>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "client/cli/interrupts.h"
#include "client/cli/progress.h"
#include "client/cli/summary.h"
#include "client/cpp/client.h"
#include "client/cpp/data/dataset.h"
#include "client/cpp/data/errors.h"
#include "client/cpp/data/text.h"
#include "client/cpp/output.h"
#include "client/cpp/private_server.h"
#include "client/cpp/request.h"

namespace quantd {
namespace {

namespace fs = std::filesystem;

// Also for files that do not exist yet.
bool IsSameFile(const fs::path& left, const fs::path& right) {
  std::error_code error;
  return fs::equivalent(left, right, error) ||
         (left.filename() == right.filename() &&
          fs::equivalent(left.parent_path() / ".", right.parent_path() / ".",
                         error));
}

// Refuses now what would fail, or destroy an input, after the work is done.
absl::Status CheckOutputs(const QuantizeFlags& flags, const LocalModel& model) {
  std::vector<fs::path> taken = {model.path, flags.calibration,
                                 flags.evaluation, flags.labels,
                                 flags.options.config};
  for (const auto& [location, path] : model.external_files) {
    taken.push_back(path);
  }
  for (const std::string& output : {flags.output, flags.report}) {
    if (output.empty()) continue;
    RETURN_IF_ERROR(OutputFile::Create(output).status());
    for (const fs::path& other : taken) {
      if (!IsSameFile(output, other)) continue;
      return BadInput("cannot write ", output, ": that would overwrite ",
                      other.string(), ", which this command also uses");
    }
    taken.emplace_back(output);
  }
  return absl::OkStatus();
}

absl::StatusOr<PreparedRequest> ReadInputs(const QuantizeFlags& flags,
                                           ProgressDisplay& progress) {
  ASSIGN_OR_RETURN(const v1::Options options, ParseOptions(flags.options));
  ASSIGN_OR_RETURN(const ImageOptions images, ParseImageOptions(flags.images));
  ASSIGN_OR_RETURN(const LocalModel model, ReadLocalModel(flags.model));
  RETURN_IF_ERROR(CheckOutputs(flags, model));

  progress.Show("read data");
  const auto read = [&](const std::string& path, bool labelled) {
    DatasetOptions how{.images = images, .label_by_subfolder = labelled};
    if (labelled && !flags.labels.empty()) how.labels = flags.labels;
    absl::StatusOr<Dataset> dataset = ReadDataset(path, model.inputs, how);
    if (dataset.ok()) {
      for (const std::string& note : dataset->notes) progress.Note(note);
    }
    return dataset;
  };
  ASSIGN_OR_RETURN(const Dataset calibration,
                   read(flags.calibration, flags.evaluation.empty()));
  Dataset evaluation;
  if (!flags.evaluation.empty()) {
    ASSIGN_OR_RETURN(evaluation, read(flags.evaluation, true));
  }
  if (images != ImageOptions() && !calibration.from_images &&
      !evaluation.from_images) {
    return BadInput("the image flags apply to JPEG and PNG files, but ",
                    flags.calibration,
                    " holds arrays, which are used as they are");
  }
  return PrepareRequest(model, calibration, evaluation, options);
}

absl::StatusOr<v1::QuantizeModelResponse> RunJob(const Client& client,
                                                 PreparedRequest prepared,
                                                 const std::stop_token& stop,
                                                 ProgressDisplay& progress) {
  RETURN_IF_ERROR(
      client.Upload(prepared.blobs, [&](uint64_t done, uint64_t total) {
        progress.Show("upload", done, total);
      }));
  prepared.blobs.clear();  // Gives the temporary files' space back.
  ASSIGN_OR_RETURN(const std::string job_id,
                   client.Submit(std::move(prepared.request)));
  auto result = client.Wait(job_id, [&](const v1::Job& job) {
    const v1::Progress& now = job.progress();
    if (job.state() == v1::JOB_STATE_QUEUED) {
      progress.Show("queued");
    } else if (job.state() == v1::JOB_STATE_RUNNING &&
               now.stage() != v1::STAGE_UNSPECIFIED) {
      progress.Show(StageName(now.stage()), now.done(), now.total());
    }
  });
  if (stop.stop_requested()) {
    RETURN_IF_ERROR(
        Within("cannot cancel job " + job_id, client.Cancel(job_id)));
    return absl::CancelledError("interrupted; cancelled job " + job_id);
  }
  return result;
}

// The report is drafted first and appears last, so a failure leaves neither.
absl::Status SaveResult(const Client& client,
                        const v1::QuantizeModelResponse& result,
                        const QuantizeFlags& flags, ProgressDisplay& progress) {
  std::unique_ptr<OutputFile> report;
  if (!flags.report.empty()) {
    ASSIGN_OR_RETURN(const std::string json, ReportJson(result.report()));
    ASSIGN_OR_RETURN(report, OutputFile::Create(flags.report));
    RETURN_IF_ERROR(report->Append(json));
  }
  if (result.report().verdict().passed()) {
    progress.Show("download");
    RETURN_IF_ERROR(SaveModel(client, result.model(), flags.output));
  }
  return report ? report->Commit() : absl::OkStatus();
}

absl::StatusOr<v1::Report> QuantizeAndSave(const QuantizeFlags& flags) {
  ProgressDisplay progress(std::cerr, isatty(STDERR_FILENO) != 0);
  ASSIGN_OR_RETURN(PreparedRequest prepared, ReadInputs(flags, progress));

  // Until here, a signal leaves nothing behind.
  const std::stop_token stop = StopOnInterrupt();
  std::unique_ptr<PrivateServer> server;
  if (flags.server.empty()) {
    ASSIGN_OR_RETURN(server, PrivateServer::Start());
  }
  const Client client(server ? server->address() : flags.server, stop);
  ASSIGN_OR_RETURN(const v1::QuantizeModelResponse result,
                   RunJob(client, std::move(prepared), stop, progress));
  RETURN_IF_ERROR(SaveResult(client, result, flags, progress));
  return result.report();
}

}  // namespace

absl::StatusOr<ExitCode> RunQuantize(const QuantizeFlags& flags) {
  ASSIGN_OR_RETURN(const v1::Report report, QuantizeAndSave(flags));
  std::cout << Summary(report) << std::flush;
  if (report.verdict().passed()) return kExitDone;
  std::cerr << "quantctl: no model was written: "
            << Printable(report.verdict().summary()) << '\n';
  return kExitRequirementMissed;
}

}  // namespace quantd
