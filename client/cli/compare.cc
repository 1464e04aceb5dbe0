#include "absl/status/status_macros.h"
#include "client/cli/commands.h"
#include "client/cli/options.h"
#include "client/cli/progress.h"
#include "client/cli/results.h"
#include "client/cli/samples.h"
#include "client/cli/session.h"
#include "client/cpp/request.h"

namespace quantd {

absl::StatusOr<ExitCode> RunCompare(const CompareFlags& flags) {
  v1::CompareModelsRequest request;
  ASSIGN_OR_RETURN(*request.mutable_options(), ParseOptions(flags.options));
  ASSIGN_OR_RETURN(const LocalModel reference, ReadLocalModel(flags.reference));
  ASSIGN_OR_RETURN(const LocalModel candidate, ReadLocalModel(flags.candidate));
  UsedPaths used;
  used.AddInput(reference);
  used.AddInput(candidate);
  used.AddInputs(
      {flags.data.evaluation, flags.data.labels, flags.options.config});
  RETURN_IF_ERROR(CheckReportPaths(flags.report, used));

  ProgressDisplay progress;
  LocalBlobs blobs;
  ASSIGN_OR_RETURN(
      const Samples samples,
      ReadSamples(flags.data, reference, *request.mutable_options(), progress));
  ASSIGN_OR_RETURN(*request.mutable_reference(), AddModel(reference, blobs));
  ASSIGN_OR_RETURN(*request.mutable_candidate(), AddModel(candidate, blobs));
  ASSIGN_OR_RETURN(*request.mutable_evaluation(),
                   AddBatches(samples.evaluation, reference, blobs));

  ASSIGN_OR_RETURN(const Session session,
                   Session::Open(flags.server, blobs, progress));
  progress.Show("compare");
  ASSIGN_OR_RETURN(const v1::CompareModelsResponse answer,
                   session.client().Compare(request, blobs));
  OutputSet outputs;
  RETURN_IF_ERROR(AddReports(answer.report(), flags.report, outputs));
  RETURN_IF_ERROR(outputs.Commit());
  progress.Erase();
  return Conclude(answer.report(), "a requirement was missed");
}

}  // namespace quantd
