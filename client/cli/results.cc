#include "client/cli/results.h"

#include <iostream>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "client/cli/json.h"
#include "client/cli/report_page.h"
#include "client/cli/summary.h"
#include "client/cpp/data/errors.h"
#include "client/cpp/data/text.h"

namespace quantd {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kParts[] = {"quantize_inputs", "quantized_main",
                                       "dequantize_outputs"};

fs::path PartPath(std::string_view model, std::string_view part) {
  return absl::StrCat(absl::StripSuffix(model, ".onnx"), ".", part, ".onnx");
}

// Such as "1-import.onnx".
bool IsStageFile(std::string_view name) {
  v1::Stage stage{};
  return absl::ConsumeSuffix(&name, ".onnx") && name.size() > 2 &&
         absl::ascii_isdigit(name[0]) && name[1] == '-' &&
         v1::Stage_Parse("STAGE_" + absl::AsciiStrToUpper(name.substr(2)),
                         &stage);
}

absl::Status AddPlan(const Client& client, const v1::SavedPlan& plan,
                     const std::string& path, OutputSet& outputs) {
  if (!plan.has_json()) return absl::InternalError("the server gave no plan");
  if (plan.has_weights()) {
    RETURN_IF_ERROR(
        outputs.AddBlob(client, plan.weights(), PlanWeightsPath(path)));
  }
  outputs.RemoveIfStale(PlanWeightsPath(path));
  return outputs.AddBlob(client, plan.json(), path);
}

absl::Status AddStages(const Client& client,
                       const v1::QuantizeModelResponse& result,
                       const fs::path& folder, const UsedPaths& inputs,
                       OutputSet& outputs) {
  RETURN_IF_ERROR(outputs.AddFolder(folder));
  for (const fs::path& old : ListFamily(folder, IsStageFile)) {
    outputs.RemoveIfStale(old);
  }
  for (const v1::Model& stage : result.stages()) {
    RETURN_IF_ERROR(CheckPlainName(stage.name()));
    const fs::path path = folder / (stage.name() + ".onnx");
    RETURN_IF_ERROR(inputs.CheckUnused(path));
    RETURN_IF_ERROR(outputs.AddModel(client, stage, path));
  }
  return absl::OkStatus();
}

absl::Status AddModelAndParts(const Client& client,
                              const v1::QuantizeModelResponse& result,
                              const std::string& model, const UsedPaths& inputs,
                              OutputSet& outputs) {
  for (const std::string_view part : kParts) {
    const fs::path old = PartPath(model, part);
    if (inputs.CheckUnused(old).ok()) outputs.RemoveIfStale(old);
  }
  for (const v1::Model& part : result.parts()) {
    RETURN_IF_ERROR(CheckPlainName(part.name()));
    const fs::path path = PartPath(model, part.name());
    RETURN_IF_ERROR(inputs.CheckUnused(path));
    RETURN_IF_ERROR(outputs.AddModel(client, part, path));
  }
  return outputs.AddModel(client, result.model(), model);
}

}  // namespace

absl::Status CheckJsonPath(const std::string& json, UsedPaths used) {
  return json == "-" ? absl::OkStatus() : used.AddOutputs({json});
}

absl::Status PrintAnswer(const google::protobuf::Message& message,
                         std::string_view text, const std::string& json) {
  std::string encoded;
  if (!json.empty()) {
    ASSIGN_OR_RETURN(encoded, ToJson(message));
  }
  if (!json.empty() && json != "-") {
    OutputSet outputs;
    RETURN_IF_ERROR(outputs.AddText(encoded, json));
    RETURN_IF_ERROR(outputs.Commit());
  }
  std::cout << (json == "-" ? encoded : text) << std::flush;
  return std::cout ? absl::OkStatus()
                   : absl::DataLossError("cannot write to standard output");
}

fs::path PlanWeightsPath(const std::string& plan) {
  return plan.empty() ? plan : plan + ".weights";
}

absl::Status CheckReportPaths(const ReportFlags& flags, UsedPaths& used) {
  return used.AddOutputs({flags.json, flags.html});
}

absl::Status AddReports(const v1::Report& report, const ReportFlags& flags,
                        OutputSet& outputs) {
  if (!flags.json.empty()) {
    ASSIGN_OR_RETURN(const std::string json, ToJson(report));
    RETURN_IF_ERROR(outputs.AddText(json, flags.json));
  }
  if (flags.html.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string page, ReportPage(report));
  return outputs.AddText(page, flags.html);
}

absl::Status CheckResultPaths(const ResultFlags& flags, ResultKind kind,
                              UsedPaths used) {
  const bool is_folder = kind == ResultKind::kFolder;
  RETURN_IF_ERROR(used.AddOutputs(
      {is_folder ? "" : flags.model, flags.plan, PlanWeightsPath(flags.plan)}));
  RETURN_IF_ERROR(CheckReportPaths(flags.report, used));
  if (is_folder) {
    if (flags.model.ends_with(".onnx")) {
      return BadInput("--output: the result of a folder is a folder, not ",
                      flags.model);
    }
    if (flags.model.empty()) return absl::OkStatus();
    RETURN_IF_ERROR(used.CheckUnused(flags.model));
    return used.CheckOutputFolder(flags.model,
                                  [](std::string_view) { return false; });
  }
  if (kind == ResultKind::kModelAndParts && !flags.model.empty()) {
    for (const std::string_view part : kParts) {
      RETURN_IF_ERROR(used.AddOutputs({PartPath(flags.model, part)}));
    }
  }
  return used.CheckOutputFolder(flags.stages, IsStageFile);
}

absl::Status SaveResult(const Client& client,
                        const v1::QuantizeModelResponse& result,
                        const ResultFlags& flags, const UsedPaths& inputs,
                        ProgressDisplay& progress) {
  if (!flags.model.empty()) progress.Show("download");
  OutputSet outputs;
  if (!flags.stages.empty()) {
    RETURN_IF_ERROR(AddStages(client, result, flags.stages, inputs, outputs));
  }
  if (!flags.plan.empty()) {
    RETURN_IF_ERROR(AddPlan(client, result.plan(), flags.plan, outputs));
  }
  const bool writes_model =
      result.report().verdict().passed() && !flags.model.empty();
  if (writes_model && result.has_folder()) {
    for (const auto& [name, blob] : result.folder().files()) {
      RETURN_IF_ERROR(inputs.CheckUnused(fs::path(flags.model) / name));
    }
    RETURN_IF_ERROR(outputs.AddModels(client, result.folder(), flags.model));
  } else if (writes_model) {
    RETURN_IF_ERROR(
        AddModelAndParts(client, result, flags.model, inputs, outputs));
  }
  RETURN_IF_ERROR(AddReports(result.report(), flags.report, outputs));
  return outputs.Commit();
}

ExitCode Conclude(const v1::Report& report, std::string_view consequence) {
  std::cout << Summary(report) << std::flush;
  if (report.verdict().passed()) return kExitDone;
  std::cerr << "quantctl: " << consequence << ": "
            << Printable(report.verdict().summary()) << '\n';
  return kExitRequirementMissed;
}

}  // namespace quantd
