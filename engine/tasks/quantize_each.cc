#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "engine/base/invalid.h"
#include "engine/config/options.h"
#include "engine/metrics/requirement.h"
#include "engine/plan/scratch.h"
#include "engine/report/report.h"
#include "engine/tasks/admission.h"
#include "engine/tasks/folder.h"
#include "engine/tasks/instructions.h"

namespace quantd {
namespace {

// The blobs of the models' own plans have these names in place of content.
constexpr std::string_view kPlanBlob = "plan of ";
constexpr std::string_view kWeightsBlob = "weights of ";

// A folder's request, as one for each model that is to be quantized.
class Requests {
 public:
  static absl::StatusOr<Requests> Of(const v1::QuantizeModelRequest& whole,
                                     const BlobOpener& open_blob) {
    Requests requests;
    ASSIGN_OR_RETURN(requests.models, ListModels(whole.folder(), open_blob));
    ASSIGN_OR_RETURN(requests.asked, Instructions::Read(whole, open_blob));
    for (const FolderModel& model : requests.models) {
      ASSIGN_OR_RETURN(const SharedBytes onnx, open_blob(model.model.onnx()));
      uint64_t& bytes = requests.sizes[model.model.name()] = onnx.size();
      for (const auto& [location, blob] : model.model.external_data()) {
        ASSIGN_OR_RETURN(const SharedBytes side_file, open_blob(blob));
        bytes += side_file.size();
      }
    }
    RETURN_IF_ERROR(requests.Divide(whole));
    if (requests.asked.plan) {
      RETURN_IF_ERROR(requests.DividePlan()).SetPrepend()
          << requests.asked.plan_name << ": ";
    } else if (requests.asked.options.has_max_size()) {
      RETURN_IF_ERROR(requests.DivideSize());
    }
    return requests;
  }

  // With a progress that names the model. It must not outlive this.
  Host HostFor(const std::string& name, Host host) const {
    host.open_blob = [this, others = host.open_blob](const v1::Blob& blob) {
      const auto own = blobs_.find(blob.data());
      return own == blobs_.end() ? others(blob) : own->second;
    };
    if (!host.on_progress) return host;
    host.on_progress = [name,
                        pass_on = host.on_progress](v1::Progress progress) {
      progress.set_step(absl::StrCat(name, progress.step().empty() ? "" : ": ",
                                     progress.step()));
      pass_on(progress);
    };
    return host;
  }

  std::vector<FolderModel> models;
  Instructions asked;
  std::map<std::string, uint64_t> sizes;  // Of all, by file name.
  std::map<std::string, v1::QuantizeModelRequest> each;  // By file name.

 private:
  absl::Status Divide(const v1::QuantizeModelRequest& whole) {
    const auto add = [&](const FolderModel& model) {
      v1::QuantizeModelRequest& request = each[model.model.name()];
      if (request.has_model()) return &request;
      *request.mutable_model() = model.model;
      *request.mutable_options() = whole.options();
      return &request;
    };
    for (const bool calibrates : {true, false}) {
      for (const v1::Batch& batch :
           calibrates ? whole.calibration() : whole.evaluation()) {
        const auto model =
            std::ranges::find(models, batch.model(), &FolderModel::stem);
        if (model == models.end() && !batch.model().empty()) {
          return Invalid("there are samples for '", batch.model(), "', but ",
                         NameOf(whole.folder()), " has no ", batch.model(),
                         ".onnx");
        }
        if (model == models.end() && models.size() > 1) {
          return Invalid(NameOf(whole.folder()), " has ", models.size(),
                         " models, and none generates tokens. Give each its "
                         "samples in a subfolder "
                         "named like it, such as '",
                         models[0].stem(),
                         "', which is what quantd.record writes");
        }
        v1::QuantizeModelRequest& request =
            *add(model == models.end() ? models[0] : *model);
        *(calibrates ? request.add_calibration() : request.add_evaluation()) =
            batch;
      }
    }
    const bool takes_all = each.empty();
    for (const FolderModel& model : models) {
      if (asked.plan
              ? std::ranges::count(asked.plan->files(), model.model.name()) > 0
              : takes_all) {
        add(model);
      }
    }
    return absl::OkStatus();
  }

  absl::Status DividePlan() {
    const v1::Plan& plan = *asked.plan;
    if (plan.files().empty() || plan.files_size() != plan.file_plans_size()) {
      return Invalid(
          "it is not the plan of a folder whose models were quantized one by "
          "one");
    }
    ASSIGN_OR_RETURN(TensorFile weights,
                     ReadPlanTensors(plan, asked.refined_weights));
    for (int i = 0; i < plan.files_size(); ++i) {
      const std::string& name = plan.files(i);
      if (!each.contains(name)) {
        return Invalid("it is for a folder that has ", name);
      }
      v1::SavedPlan& saved = *each[name].mutable_plan();
      saved.set_name(asked.plan_name);
      saved.mutable_json()->set_data(absl::StrCat(kPlanBlob, name));
      ASSIGN_OR_RETURN(blobs_[saved.json().data()],
                       PlanToJson(plan.file_plans(i)));
      saved.mutable_weights()->set_data(absl::StrCat(kWeightsBlob, name));
      blobs_[saved.weights().data()] = weights[absl::StrCat(i)].shared_bytes();
    }
    std::erase_if(each,
                  [](const auto& entry) { return !entry.second.has_plan(); });
    return absl::OkStatus();
  }

  // Each model may keep the same share of its bytes.
  absl::Status DivideSize() {
    uint64_t all = 0;
    uint64_t carried = 0;
    for (const auto& [name, bytes] : sizes) {
      all += bytes;
      carried += each.contains(name) ? 0 : bytes;
    }
    ASSIGN_OR_RETURN(const uint64_t most,
                     ParseMaxSize(asked.options.max_size(), all));
    if (most <= carried) {
      return Invalid("option max_size is ", most,
                     " bytes, but the models without samples take ", carried);
    }
    for (auto& [name, request] : each) {
      const double share = 1.0 * (most - carried) / (all - carried);
      request.mutable_options()->set_max_size(absl::StrCat(
          std::max<uint64_t>(1, static_cast<uint64_t>(share * sizes[name]))));
    }
    return absl::OkStatus();
  }

  std::map<std::string, SharedBytes> blobs_;
};

}  // namespace

absl::StatusOr<QuantizeResult> QuantizeEach(
    const v1::QuantizeModelRequest& request, const Host& host) {
  ASSIGN_OR_RETURN(const Requests requests,
                   Requests::Of(request, host.open_blob));
  QuantizeResult result{.kept_files = request.folder()};
  std::vector<v1::Report> reports;
  v1::Plan plan;
  TensorFile weights;
  for (const FolderModel& model : requests.models) {
    const std::string& name = model.model.name();
    if (!requests.each.contains(name)) continue;
    ASSIGN_OR_RETURN(
        QuantizeResult one,
        Quantize(requests.each.at(name), requests.HostFor(name, host)),
        _.SetPrepend() << "for " << name << ", ");
    reports.push_back(std::move(one.report));
    if (one.model) ReplaceModel(model, *one.model, result);
    if (one.plan.weights.size() > 0) {
      weights[absl::StrCat(plan.files_size())] = {
          DType::kUint8,
          {static_cast<int64_t>(one.plan.weights.size())},
          one.plan.weights};
    }
    plan.add_files(name);
    ASSIGN_OR_RETURN(*plan.add_file_plans(),
                     PlanFromJson(one.plan.json.view()));
  }
  v1::Report& report = result.report = JoinReports(reports);
  report.set_model_name(request.folder().name());
  *report.mutable_options() = requests.asked.options;
  for (const FolderModel& model : requests.models) {
    const std::string& name = model.model.name();
    if (requests.each.contains(name)) continue;
    // It may share them with a model that has no use for them now.
    for (const std::string& path : model.side_files) {
      (*result.kept_files.mutable_files())[path] =
          request.folder().files().at(path);
    }
    AddUnchanged(name, requests.sizes.at(name), report);
  }

  *plan.mutable_options() = OptionsOfPlan(requests.asked.options);
  ASSIGN_OR_RETURN(result.plan, SaveFolderPlan(plan, weights, Scratch(host)));
  if (!report.verdict().passed()) {
    result.new_files.clear();
    result.kept_files.Clear();
  }
  return result;
}

absl::StatusOr<uint64_t> AdmitEach(const v1::QuantizeModelRequest& request,
                                   const Host& host) {
  ASSIGN_OR_RETURN(const Requests requests,
                   Requests::Of(request, host.open_blob));
  uint64_t most = 0;
  uint64_t results = 0;
  for (const auto& [name, one] : requests.each) {
    ASSIGN_OR_RETURN(const uint64_t bytes,
                     AdmitQuantize(one, requests.HostFor(name, host)),
                     _.SetPrepend() << "for " << name << ", ");
    most = std::max(most, bytes + results);
    results += requests.sizes.at(name) / 2;
  }
  return most;
}

}  // namespace quantd
