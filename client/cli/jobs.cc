#include <algorithm>
#include <filesystem>
#include <iostream>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "absl/time/time.h"
#include "client/cli/commands.h"
#include "client/cli/option_values.h"
#include "client/cli/progress.h"
#include "client/cli/results.h"
#include "client/cli/sections.h"
#include "client/cli/session.h"
#include "client/cli/summary.h"
#include "client/cpp/data/errors.h"
#include "client/cpp/data/text.h"
#include "common/report_words.h"

namespace quantd {
namespace {

constexpr uint32_t kLargestPage = 1000;

std::string StateWord(const v1::Job& job) {
  return absl::AsciiStrToLower(
      absl::StripPrefix(v1::JobState_Name(job.state()), "JOB_STATE_"));
}

// How far a job is, or how it ended.
std::string Detail(const v1::Job& job) {
  const v1::Progress& now = job.progress();
  if (job.state() == v1::JOB_STATE_COMPLETED) {
    return absl::StrCat(
        job.verdict().passed() ? "passed" : "missed a requirement",
        job.verdict().heading() == "Unverified" ? " (unverified)" : "",
        job.cached() ? " (cached)" : "");
  }
  if (job.state() != v1::JOB_STATE_RUNNING ||
      now.stage() == v1::STAGE_UNSPECIFIED) {
    return job.error().message();
  }
  return absl::StrCat(
      StageName(now.stage()),
      now.total() == 0 ? "" : absl::StrCat(" ", now.done(), "/", now.total()),
      StepWords(": ", now, /*with_percent=*/false));
}

std::string TimeText(const google::protobuf::Timestamp& time) {
  if (time.seconds() == 0) return "";
  return absl::FormatTime("%Y-%m-%dT%H:%M:%SZ",
                          absl::FromUnixSeconds(time.seconds()),
                          absl::UTCTimeZone());
}

std::string Describe(const v1::Job& job) {
  const auto line = [](const std::string& text) {
    return text.empty() ? Lines() : Lines{text};
  };
  const std::string detail = Detail(job);
  return FormatSections(
             {{"Job", {job.id()}},
              {"State",
               {StateWord(job) + (detail.empty() ? "" : ": " + detail)}},
              {"Model", line(job.model_name())},
              {"Request id", line(job.request_id())},
              {"Created", line(TimeText(job.create_time()))},
              {"Started", line(TimeText(job.start_time()))},
              {"Ended", line(TimeText(job.end_time()))},
              {"Attempts",
               line(job.attempts() > 1 ? absl::StrCat(job.attempts()) : "")}}) +
         (job.has_result() ? Summary(job.result().report()) : "");
}

std::string Table(const v1::ListJobsResponse& list) {
  size_t id_width = 2;
  size_t model_width = 5;
  for (const v1::Job& job : list.jobs()) {
    id_width = std::max(id_width, job.id().size());
    model_width =
        std::max(model_width, std::min<size_t>(job.model_name().size(), 40));
  }
  std::string text;
  const auto add_row = [&](std::string_view id, std::string_view state,
                           std::string_view created, std::string_view model,
                           std::string_view detail) {
    const std::string row =
        absl::StrFormat("%-*s  %-9s  %-20s  %-*s  %s", id_width, id, state,
                        created, model_width, model, detail);
    absl::StrAppend(&text, Printable(absl::StripTrailingAsciiWhitespace(row)),
                    "\n");
  };
  add_row("ID", "STATE", "CREATED", "MODEL", "DETAIL");
  for (const v1::Job& job : list.jobs()) {
    add_row(job.id(), StateWord(job), TimeText(job.create_time()),
            job.model_name(), Detail(job));
  }
  return text;
}

// Joins pages until there are as many jobs as the flags ask for.
absl::StatusOr<v1::ListJobsResponse> ListPages(const Client& client,
                                               const JobListFlags& flags) {
  v1::ListJobsRequest request;
  if (!flags.state.empty()) {
    ASSIGN_OR_RETURN(
        const int state,
        Within("--state", ParseEnum(*v1::JobState_descriptor(), flags.state)));
    request.set_state(static_cast<v1::JobState>(state));
  }
  v1::ListJobsResponse list;
  list.set_next_page_token(Printable(flags.page_token));
  do {
    request.set_page_token(list.next_page_token());
    request.set_page_size(
        flags.all
            ? kLargestPage
            : std::min<uint32_t>(kLargestPage, flags.limit - list.jobs_size()));
    ASSIGN_OR_RETURN(const v1::ListJobsResponse page, client.List(request));
    list.mutable_jobs()->MergeFrom(page.jobs());
    list.set_next_page_token(page.next_page_token());
  } while (!list.next_page_token().empty() &&
           (flags.all || list.jobs_size() < flags.limit));
  return list;
}

}  // namespace

absl::StatusOr<ExitCode> RunJobsList(const JobListFlags& flags) {
  RETURN_IF_ERROR(CheckJsonPath(flags.json, UsedPaths()));
  ProgressDisplay progress;
  ASSIGN_OR_RETURN(const Session session,
                   Session::OpenShared(flags.server, progress));
  ASSIGN_OR_RETURN(const v1::ListJobsResponse list,
                   ListPages(session.client(), flags));
  RETURN_IF_ERROR(PrintAnswer(list, Table(list), flags.json));
  if (!list.next_page_token().empty()) {
    progress.Note("there are more: give --all, or --page-token " +
                  list.next_page_token());
  }
  return kExitDone;
}

absl::StatusOr<ExitCode> RunJobsGet(const JobFlags& flags) {
  RETURN_IF_ERROR(CheckJsonPath(flags.json, UsedPaths()));
  ProgressDisplay progress;
  ASSIGN_OR_RETURN(const Session session,
                   Session::OpenShared(flags.server, progress));
  ASSIGN_OR_RETURN(v1::Job job, session.client().Get(Printable(flags.id)));
  if (job.has_result()) {  // Models are for `fetch`.
    v1::Report report = std::move(*job.mutable_result()->mutable_report());
    job.clear_result();
    *job.mutable_result()->mutable_report() = std::move(report);
  }
  RETURN_IF_ERROR(PrintAnswer(job, Describe(job), flags.json));
  return kExitDone;
}

absl::StatusOr<ExitCode> RunJobsFetch(const JobFlags& flags) {
  // Until the job has ended, only the path tells what kind of result is meant.
  std::error_code absent;
  ResultKind kind =
      flags.results.model.ends_with('/') ||
              std::filesystem::is_directory(flags.results.model, absent)
          ? ResultKind::kFolder
          : ResultKind::kModel;
  RETURN_IF_ERROR(CheckResultPaths(flags.results, kind, UsedPaths()));
  ProgressDisplay progress;
  ASSIGN_OR_RETURN(const Session session,
                   Session::OpenShared(flags.server, progress));
  ASSIGN_OR_RETURN(v1::Job job, session.Wait(Printable(flags.id)));
  ASSIGN_OR_RETURN(const v1::QuantizeModelResponse result,
                   ResultOf(std::move(job)));
  if (!flags.results.stages.empty() && result.stages().empty()) {
    return BadInput(
        "the job has no stages: it was submitted without --dump-stages");
  }
  if (result.has_folder()) kind = ResultKind::kFolder;
  if (result.has_model()) {
    kind = result.parts().empty() ? ResultKind::kModel
                                  : ResultKind::kModelAndParts;
  }
  RETURN_IF_ERROR(CheckResultPaths(flags.results, kind, UsedPaths()));
  RETURN_IF_ERROR(SaveResult(session.client(), result, flags.results,
                             UsedPaths(), progress));
  progress.Erase();
  return Conclude(result.report(), "the job gave no model");
}

absl::StatusOr<ExitCode> RunJobsCancel(const JobFlags& flags) {
  ProgressDisplay progress;
  ASSIGN_OR_RETURN(const Session session,
                   Session::OpenShared(flags.server, progress));
  ASSIGN_OR_RETURN(const v1::Job job,
                   session.client().Cancel(Printable(flags.id)));
  std::cout << Printable(job.id()) << ' ' << StateWord(job) << '\n'
            << std::flush;
  return kExitDone;
}

absl::StatusOr<ExitCode> RunJobsDelete(const JobFlags& flags) {
  ProgressDisplay progress;
  ASSIGN_OR_RETURN(const Session session,
                   Session::OpenShared(flags.server, progress));
  RETURN_IF_ERROR(session.client().Delete(Printable(flags.id)));
  return kExitDone;
}

}  // namespace quantd
