#include <map>
#include <string>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cli/commands.h"
#include "client/cli/options.h"
#include "client/cli/progress.h"
#include "client/cli/results.h"
#include "client/cli/sections.h"
#include "client/cli/session.h"
#include "client/cli/summary.h"
#include "client/cli/used_paths.h"
#include "client/cpp/request.h"

namespace quantd {
namespace {

Lines Ports(const google::protobuf::RepeatedPtrField<v1::PortInfo>& ports) {
  Lines lines;
  for (const v1::PortInfo& port : ports) {
    std::string& line = lines.emplace_back(port.name() + ": " + port.dtype());
    if (port.has_shape()) {
      absl::StrAppend(&line, " [", absl::StrJoin(port.shape().values(), ", "),
                      "]");
    }
    if (!port.layout().empty()) absl::StrAppend(&line, " ", port.layout());
  }
  return lines;
}

Lines Operators(const v1::InspectModelResponse& model) {
  Lines counts;
  for (const v1::OperatorCount& entry : model.operators()) {
    counts.push_back(absl::StrCat(entry.count(), " ", entry.op_type()));
  }
  return Wrap(counts);
}

Lines Composites(const v1::InspectModelResponse& model) {
  std::map<std::string_view, int> by_kind;
  for (const v1::Composite& found : model.composites()) ++by_kind[found.kind()];
  Lines counts;
  for (const auto& [kind, count] : by_kind) {
    counts.push_back(absl::StrCat(count, " ", std::string(kind)));
  }
  return Wrap(counts);
}

std::string Describe(const v1::InspectModelResponse& model) {
  return FormatSections(
             {{"Inputs", Ports(model.inputs())},
              {"Outputs", Ports(model.outputs())},
              {"Nodes",
               {absl::StrCat(model.total_nodes(), ", counting the inputs")}},
              {"Operators", Operators(model)},
              {"Parameters", {absl::StrCat(model.parameters())}},
              {"Fused groups", Composites(model)}}) +
         FormatRows(model.summary());
}

}  // namespace

absl::StatusOr<ExitCode> RunInspect(const InspectFlags& flags) {
  v1::InspectModelRequest request;
  ASSIGN_OR_RETURN(*request.mutable_options(), ParseOptions(flags.options));
  ASSIGN_OR_RETURN(const LocalModel model, ReadLocalModel(flags.model));
  UsedPaths used;
  used.AddInput(model);
  used.AddInputs({flags.options.config});
  RETURN_IF_ERROR(CheckJsonPath(flags.json, used));
  LocalBlobs blobs;
  ASSIGN_OR_RETURN(*request.mutable_model(), AddModel(model, blobs));

  ProgressDisplay progress;
  ASSIGN_OR_RETURN(const Session session,
                   Session::Open(flags.server, blobs, progress));
  progress.Show("inspect");
  ASSIGN_OR_RETURN(const v1::InspectModelResponse answer,
                   session.client().Inspect(request, blobs));
  progress.Erase();
  RETURN_IF_ERROR(PrintAnswer(answer, Describe(answer), flags.json));
  return kExitDone;
}

}  // namespace quantd
