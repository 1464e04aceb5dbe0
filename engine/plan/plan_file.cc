#include "engine/plan/plan_file.h"

#include <algorithm>
#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "common/sha256.h"
#include "engine/base/invalid.h"
#include "engine/targets/target.h"
#include "google/protobuf/json/json.h"

namespace quantd {
namespace {

namespace json = google::protobuf::json;

constexpr uint32_t kFolderPlanVersion = 3;
constexpr uint32_t kAcceleratorPlanVersion = 4;
// How many times as long as its binary form a plan can be in JSON.
constexpr size_t kMostGrowth = 5;

// In protobuf's indented JSON, only a number in a list starts a line so.
bool IsListedNumber(std::string_view text) {
  return !text.empty() && (absl::ascii_isdigit(text[0]) || text[0] == '-');
}

bool HasBlocks(const v1::LayerPlan& layer) {
  return !layer.weights().empty() && layer.weights(0).block_size() > 0;
}

bool NamesFloatType(const v1::Options& options) {
  return options.precision() == v1::PRECISION_FLOAT16 ||
         options.has_dtype_float() ||
         options.dtype_input() == v1::DATA_TYPE_FLOAT8E4M3FN ||
         options.dtype_weight() == v1::DATA_TYPE_FLOAT8E4M3FN ||
         std::ranges::any_of(options.overrides(), NamesFloatType,
                             &v1::Override::options);
}

std::string JoinNumberLines(std::string_view indented) {
  std::string joined;
  bool in_numbers = false;
  for (const std::string_view line : absl::StrSplit(indented, '\n')) {
    const std::string_view text = absl::StripLeadingAsciiWhitespace(line);
    if (IsListedNumber(text) || in_numbers) {
      absl::StrAppend(&joined, joined.ends_with(',') ? " " : "", text);
    } else {
      absl::StrAppend(&joined, joined.empty() ? "" : "\n", line);
    }
    in_numbers = IsListedNumber(text);
  }
  return joined;
}

}  // namespace

void SetFormatVersion(uint32_t rewrites, v1::Plan& plan) {
  const Target& target = TargetFor(plan.options());
  if (NamesFloatType(plan.options()) || target.rounds_everything ||
      (target.TakesOnlyQdq() &&
       std::ranges::any_of(plan.layers(), HasBlocks))) {
    return plan.set_format_version(kAcceleratorPlanVersion);
  }
  const bool is_all_dynamic = plan.options().dynamic_range();
  const bool has_new_fields =
      plan.options().has_max_size() || plan.checked().passed_by_task() ||
      !plan.checked().missed_default().empty() ||
      std::ranges::any_of(plan.rescalings(), [](const v1::Rescaling& entry) {
        return !entry.float_outputs().empty();
      });
  const bool has_new_layers =
      std::ranges::any_of(plan.layers(), [&](const v1::LayerPlan& layer) {
        return layer.float_input() ||
               (layer.dynamic_range() && !is_all_dynamic) ||
               std::ranges::any_of(layer.weights(),
                                   &v1::TensorPlan::has_multipliers) ||
               (layer.op_type() != "MatMul" && HasBlocks(layer));
      });
  plan.set_format_version(
      std::max(rewrites, has_new_fields || has_new_layers ? 2U : 1U));
}

void FitToLimit(const v1::Plan* given, v1::Plan& plan, size_t max_bytes) {
  if (plan.ByteSizeLong() * kMostGrowth <= max_bytes) return;
  for (int i = 0; i < plan.layers_size(); ++i) {
    auto& grids = *plan.mutable_layers(i)->mutable_weights();
    for (int which = 0; which < grids.size(); ++which) {
      if (!given || given->layers(i).weights(which).scales().empty()) {
        grids[which].clear_scales();
      }
    }
  }
}

absl::StatusOr<SharedBytes> PlanToJson(const v1::Plan& plan) {
  json::PrintOptions options;
  options.add_whitespace = true;
  options.preserve_proto_field_names = true;
  std::string text;
  RETURN_IF_ERROR(json::MessageToJsonString(plan, &text, options));
  return SharedBytes(JoinNumberLines(text));
}

absl::StatusOr<v1::Plan> PlanFromJson(std::string_view text) {
  if (text.size() > kMaxPlanBytes) {
    return Invalid("it has ", text.size(), " bytes; the limit is ",
                   kMaxPlanBytes);
  }
  v1::Plan plan;
  const absl::Status strict = json::JsonStringToMessage(text, &plan);
  // A newer version has new fields, and its number is the better message.
  if (!strict.ok()) {
    plan.Clear();
    json::JsonStringToMessage(text, &plan, {.ignore_unknown_fields = true})
        .IgnoreError();
  }
  if (plan.format_version() > kPlanFormatVersion) {
    return Invalid("its format_version is ", plan.format_version(),
                   ", and this server reads up to ", kPlanFormatVersion);
  }
  if (!strict.ok()) return Invalid("it is not a plan: ", strict.message());
  if (plan.format_version() == 0) {
    return Invalid("it is not a plan: it has no format_version");
  }
  // In format 1, runtimes rounded the input of a MatMul, but not of a Gemm.
  for (v1::LayerPlan& layer : *plan.mutable_layers()) {
    if (plan.format_version() == 1 && layer.op_type() == "Gemm" &&
        HasBlocks(layer) && layer.weights(0).max() <= 7) {
      layer.set_float_input(true);
    }
  }
  return plan;
}

absl::StatusOr<PlanFiles> SaveFolderPlan(v1::Plan plan,
                                         const TensorFile& weights,
                                         const Scratch& scratch) {
  PlanFiles files;
  plan.set_format_version(kFolderPlanVersion);
  if (!weights.empty()) {
    ASSIGN_OR_RETURN(files.weights,
                     scratch.Store("plan-weights", PiecesOf(weights)));
    plan.set_refined_weights_sha256(Sha256Hex(files.weights.view()));
  }
  ASSIGN_OR_RETURN(files.json, PlanToJson(plan));
  return files;
}

absl::StatusOr<TensorFile> ReadPlanTensors(const v1::Plan& plan,
                                           const SharedBytes& file) {
  if (plan.refined_weights_sha256().empty()) return TensorFile();
  if (Sha256Hex(file.view()) != plan.refined_weights_sha256()) {
    return Invalid("its weights file ",
                   file.size() == 0 ? "is missing" : "belongs to another plan",
                   ". To fit the weights again, delete refined_weights_sha256");
  }
  ASSIGN_OR_RETURN(TensorFile tensors, ReadTensorFile(file),
                   _.SetPrepend() << "its weights file ");
  return tensors;
}

}  // namespace quantd
