#include <array>
#include <filesystem>
#include <functional>
#include <future>
#include <iostream>
#include <string>
#include <system_error>
#include <utility>
#include <variant>

#include "absl/status/status_macros.h"
#include "client/cli/commands.h"
#include "client/cli/options.h"
#include "client/cli/progress.h"
#include "client/cli/results.h"
#include "client/cli/samples.h"
#include "client/cli/session.h"
#include "client/cpp/data/errors.h"
#include "client/cpp/data/text.h"
#include "client/cpp/request.h"

namespace quantd {
namespace {

// A model, or a folder of them.
using Subject = std::variant<LocalModel, LocalFolder>;

absl::StatusOr<Subject> ReadSubject(const QuantizeFlags& flags) {
  std::error_code absent;
  if (!std::filesystem::is_directory(flags.model, absent)) {
    return ReadLocalModel(flags.model);
  }
  if (!flags.results.stages.empty()) {
    return BadInput("--dump-stages is for one model, not for a folder");
  }
  const ResultFlags& results = flags.results;
  return ReadLocalFolder(
      flags.model, std::to_array<std::filesystem::path>(
                       {flags.data.calibration, flags.data.evaluation,
                        flags.plan, PlanWeightsPath(flags.plan), results.model,
                        results.plan, PlanWeightsPath(results.plan),
                        results.report.json, results.report.html}));
}

// The files that the command reads and must not write.
UsedPaths Inputs(const QuantizeFlags& flags, const Subject& subject) {
  UsedPaths inputs;
  if (const auto* folder = std::get_if<LocalFolder>(&subject)) {
    inputs.AddInputs({folder->path});
    for (const LocalModel& model : folder->models) inputs.AddInput(model);
  } else {
    inputs.AddInput(std::get<LocalModel>(subject));
  }
  inputs.AddInputs({flags.data.calibration, flags.data.evaluation,
                    flags.data.labels, flags.options.config});
  std::error_code absent;
  if (!std::filesystem::equivalent(flags.plan, flags.results.plan, absent)) {
    inputs.AddInputs({flags.plan, PlanWeightsPath(flags.plan)});
  }
  return inputs;
}

ResultKind KindOf(const Subject& subject, const v1::Options& options) {
  if (std::holds_alternative<LocalFolder>(subject)) return ResultKind::kFolder;
  return options.has_partition_conversions() &&
                 options.partition_conversions() !=
                     v1::PARTITION_CONVERSIONS_DISABLED
             ? ResultKind::kModelAndParts
             : ResultKind::kModel;
}

absl::Status AddWithSamples(const LocalModel& model, const DataFlags& flags,
                            LocalBlobs& blobs, ProgressDisplay& progress,
                            v1::QuantizeModelRequest& request) {
  LocalBlobs model_blobs;
  auto hashed_model = std::async(std::launch::async, AddModel, std::cref(model),
                                 std::ref(model_blobs));
  ASSIGN_OR_RETURN(
      const Samples samples,
      ReadSamples(flags, model, *request.mutable_options(), progress));
  ASSIGN_OR_RETURN(*request.mutable_calibration(),
                   AddBatches(samples.calibration, model, blobs));
  ASSIGN_OR_RETURN(*request.mutable_evaluation(),
                   AddBatches(samples.evaluation, model, blobs));
  ASSIGN_OR_RETURN(*request.mutable_model(), hashed_model.get());
  blobs.merge(model_blobs);
  return absl::OkStatus();
}

absl::Status AddWithSamples(const LocalFolder& folder, const DataFlags& flags,
                            LocalBlobs& blobs, ProgressDisplay& progress,
                            v1::QuantizeModelRequest& request) {
  for (const std::string& note : folder.notes) progress.Note(note);
  ASSIGN_OR_RETURN(
      const SamplesOfFolder samples,
      ReadSamples(flags, folder, *request.mutable_options(), progress));
  ASSIGN_OR_RETURN(*request.mutable_calibration(),
                   AddBatches(samples.calibration, blobs));
  ASSIGN_OR_RETURN(*request.mutable_evaluation(),
                   AddBatches(samples.evaluation, blobs));
  ASSIGN_OR_RETURN(*request.mutable_folder(), AddFolder(folder, blobs));
  return absl::OkStatus();
}

absl::StatusOr<v1::QuantizeModelRequest> MakeRequest(
    const QuantizeFlags& flags, const Subject& subject, v1::Options options,
    LocalBlobs& blobs, ProgressDisplay& progress) {
  v1::QuantizeModelRequest request;
  if (!flags.plan.empty()) {
    ASSIGN_OR_RETURN(*request.mutable_plan(),
                     AddPlan(flags.plan, PlanWeightsPath(flags.plan), blobs));
  }
  *request.mutable_options() = std::move(options);
  RETURN_IF_ERROR(std::visit(
      [&](const auto& local) {
        return AddWithSamples(local, flags.data, blobs, progress, request);
      },
      subject));
  request.set_request_id(Printable(flags.request_id));
  request.set_dump_stages(!flags.results.stages.empty());
  return request;
}

absl::Status CheckUsage(const QuantizeFlags& flags) {
  if (flags.data.evaluation == "random") {
    return BadInput("--eval: quantize draws random data only for --calib; ",
                    "a file of that name is ./random");
  }
  if (flags.detach && flags.server.address.empty()) {
    return BadInput("--detach needs --server or QUANTD_SERVER: a private ",
                    "server ends with this command");
  }
  if (!flags.detach && flags.results.model.empty()) {
    return BadInput("--output is required (see --help)");
  }
  return absl::OkStatus();
}

std::string FetchHint(const std::string& job_id, const QuantizeFlags& flags) {
  std::error_code absent;
  return absl::StrCat("`quantctl jobs fetch ", job_id, " -o ",
                      std::filesystem::is_directory(flags.model, absent)
                          ? "OUT_FOLDER"
                          : "OUT.onnx",
                      "` picks it up");
}

// An interrupt cancels the job, unless the user has named it to come back to.
absl::StatusOr<v1::Job> WaitOrCancel(const Session& session,
                                     const std::string& job_id,
                                     const QuantizeFlags& flags) {
  absl::StatusOr<v1::Job> job = session.Wait(job_id);
  const bool is_remote = !flags.server.address.empty();
  if (session.interrupted() && (flags.request_id.empty() || !is_remote)) {
    RETURN_IF_ERROR(Within("cannot cancel job " + job_id,
                           session.client().Cancel(job_id).status()));
    return absl::CancelledError("interrupted; cancelled job " + job_id);
  }
  if (is_remote &&
      (absl::IsUnavailable(job.status()) || absl::IsCancelled(job.status()))) {
    return absl::Status(
        job.status().code(),
        absl::StrCat(job.status().message(), "; the job goes on, and ",
                     FetchHint(job_id, flags)));
  }
  return job;
}

}  // namespace

absl::StatusOr<ExitCode> RunQuantize(const QuantizeFlags& flags) {
  RETURN_IF_ERROR(CheckUsage(flags));
  ASSIGN_OR_RETURN(const v1::Options options, ParseOptions(flags.options));
  ASSIGN_OR_RETURN(const Subject subject, ReadSubject(flags));
  const UsedPaths inputs = Inputs(flags, subject);
  RETURN_IF_ERROR(
      CheckResultPaths(flags.results, KindOf(subject, options), inputs));
  ProgressDisplay progress;
  LocalBlobs blobs;
  ASSIGN_OR_RETURN(v1::QuantizeModelRequest request,
                   MakeRequest(flags, subject, options, blobs, progress));

  ASSIGN_OR_RETURN(const Session session,
                   Session::Open(flags.server, blobs, progress));
  const Client& client = session.client();
  if (flags.detach) {
    ASSIGN_OR_RETURN(const std::string job_id,
                     client.Submit(std::move(request), blobs));
    progress.Note("no file is written yet; " + FetchHint(job_id, flags));
    std::cout << Printable(job_id) << '\n' << std::flush;
    return kExitDone;
  }
  v1::QuantizeModelResponse result;
  const auto collect = [&](const std::string& job_id) -> absl::Status {
    // A private server's copies share the disk with the temporary files.
    if (flags.server.address.empty()) blobs.clear();
    ASSIGN_OR_RETURN(v1::Job job, WaitOrCancel(session, job_id, flags));
    ASSIGN_OR_RETURN(result, ResultOf(std::move(job)));
    return SaveResult(client, result, flags.results, inputs, progress);
  };
  RETURN_IF_ERROR(client.SubmitAndCollect(request, blobs, collect));
  progress.Erase();
  return Conclude(result.report(), "no model was written");
}

}  // namespace quantd
