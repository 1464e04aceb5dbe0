#include "client/cli/job_files.h"

#include <filesystem>
#include <map>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "client/cli/json.h"
#include "client/cli/report_page.h"
#include "client/cli/results.h"
#include "common/sha256.h"

namespace quantd {
namespace {

v1::Blob BlobOfText(std::string text) {
  v1::Blob blob;
  blob.mutable_digest()->set_sha256(Sha256Hex(text));
  blob.mutable_digest()->set_size_bytes(text.size());
  blob.set_data(std::move(text));
  return blob;
}

}  // namespace

absl::StatusOr<std::vector<JobFile>> FilesOf(const v1::Job& job) {
  if (!job.has_result()) {
    return absl::FailedPreconditionError("the job has not completed");
  }
  const v1::QuantizeModelResponse& result = job.result();
  const std::string model = std::filesystem::path(job.model_name()).filename();
  std::string stem(absl::StripSuffix(model, ".onnx"));
  if (stem.empty()) stem = "model";
  stem += ".quantized";

  std::vector<JobFile> files;
  // Models share side files, which are named by their content.
  std::map<std::string, v1::Blob> others(result.folder().files().begin(),
                                         result.folder().files().end());
  const auto add_model = [&](const std::string& name, const v1::Model& each) {
    files.push_back({name + ".onnx", each.onnx()});
    others.insert(each.external_data().begin(), each.external_data().end());
  };
  if (result.has_model()) add_model(stem, result.model());
  for (const v1::Model& part : result.parts()) {
    add_model(absl::StrCat(stem, ".", part.name()), part);
  }
  for (const v1::Model& stage : result.stages()) add_model(stage.name(), stage);
  for (auto& [name, blob] : others) files.push_back({name, std::move(blob)});

  const std::string plan = stem + ".plan.json";
  if (result.plan().has_json()) files.push_back({plan, result.plan().json()});
  if (result.plan().has_weights()) {
    files.push_back({PlanWeightsPath(plan), result.plan().weights()});
  }
  ASSIGN_OR_RETURN(std::string json, ToJson(result.report()));
  files.push_back({stem + ".report.json", BlobOfText(std::move(json))});
  ASSIGN_OR_RETURN(std::string page, ReportPage(result.report()));
  files.push_back({stem + ".report.html", BlobOfText(std::move(page))});
  return files;
}

}  // namespace quantd
