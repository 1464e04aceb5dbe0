#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "engine/base/invalid.h"
#include "engine/config/option_fields.h"
#include "engine/config/options.h"
#include "engine/language/block_plan.h"
#include "engine/language/describe.h"
#include "engine/language/judge.h"
#include "engine/language/stored_values.h"
#include "engine/measure/latency.h"
#include "engine/report/report.h"
#include "engine/targets/target.h"
#include "engine/tasks/folder.h"
#include "engine/tasks/instructions.h"

namespace quantd {
namespace {

constexpr auto kOwnOptions = std::to_array<std::string_view>(
    {"adaptive_rounding", "exclude", "max_size", "nbit_weight", "overrides",
     "precision", "preset", "smooth", "target", "weight_block_size"});

bool Applies(const OptionField& field) {
  return ScopeOf(field) == Scope::kCheck ||
         std::ranges::count(kOwnOptions, field.name()) > 0;
}

// Refuses what would have no effect, unless it is at its default.
absl::Status CheckOptions(const v1::Options& options) {
  const auto refuse = [](std::string_view what) {
    return Invalid(what, " does not apply to a model that generates tokens");
  };
  if (options.preset() == v1::PRESET_TVM) return refuse("preset tvm");
  if (options.precision() == v1::PRECISION_FLOAT16 ||
      std::ranges::any_of(options.overrides(), [](const v1::Override& entry) {
        return entry.options().precision() == v1::PRECISION_FLOAT16;
      })) {
    return refuse("precision float16");
  }
  if (!NamedTarget(options).in_onnx_runtime) {
    return refuse(NamedTarget(options).name);
  }
  if (options.task() > v1::TASK_AUTO && options.task() != v1::TASK_LANGUAGE) {
    return refuse(absl::StrCat("task ", TaskWord(options.task())));
  }
  v1::Options own;
  for (const OptionField* field : FieldsSetIn(options)) {
    if (Applies(*field)) own.MergeFrom(Only(*field, options));
  }
  ASSIGN_OR_RETURN(const v1::Options usual, ResolveOptions(own));
  for (const OptionField* field : FieldsSetIn(options)) {
    if (Only(*field, options).SerializeAsString() !=
        Only(*field, usual).SerializeAsString()) {
      return refuse(absl::StrCat("option ", field->name()));
    }
  }
  for (const v1::Override& entry : options.overrides()) {
    for (const OptionField* field : FieldsSetIn(entry.options())) {
      if (!Applies(*field)) {
        return refuse(absl::StrCat("option ", field->name()));
      }
    }
  }
  return absl::OkStatus();
}

bool NamesBlockSize(const v1::Options& options) {
  return options.has_weight_block_size() ||
         std::ranges::any_of(options.overrides(), NamesBlockSize,
                             &v1::Override::options);
}

// What a job knows before it runs anything.
struct Outset {
  static absl::StatusOr<Outset> Of(const v1::QuantizeModelRequest& request,
                                   const Layout& layout, const Host& host) {
    v1::QuantizeModelRequest bare;
    *bare.mutable_options() = request.options();
    if (request.has_plan()) {
      *bare.mutable_plan() = request.plan();
    } else if (!request.options().has_precision() &&
               NamesBlockSize(request.options())) {
      // Other models have blocks only at this precision.
      bare.mutable_options()->set_precision(v1::PRECISION_WEIGHTS_ONLY);
    }
    Outset outset{.matrices = FindMatrices(layout)};
    ASSIGN_OR_RETURN(outset.asked, Instructions::Read(bare, host.open_blob));
    const Instructions& asked = outset.asked;
    if (asked.plan) {
      ASSIGN_OR_RETURN(outset.rungs, RungsInPlan(*asked.plan, outset.matrices),
                       _.SetPrepend() << asked.plan_name << ": ");
    }
    RETURN_IF_ERROR(CheckOptions(asked.options));
    if (!asked.plan) {
      ASSIGN_OR_RETURN(outset.rungs,
                       RungsOf(layout, outset.matrices, asked.options));
    }
    RETURN_IF_ERROR(
        CheckMaxSize(layout, outset.matrices, outset.rungs, asked.options));
    return outset;
  }

  Instructions asked;
  std::vector<WeightMatrix> matrices;
  std::vector<Rungs> rungs;
};

// The plan's own weights, if they still fit.
absl::StatusOr<std::optional<Fitted>> Replay(
    const Outset& outset, std::span<const std::string> digests,
    v1::Report& report) {
  const Instructions& asked = outset.asked;
  if (!asked.plan) return std::nullopt;
  ASSIGN_OR_RETURN(
      std::optional<Fitted> fitted,
      WeightsInPlan(*asked.plan, asked.refined_weights, outset.matrices,
                    digests, FinestFormats(outset.rungs)),
      _.SetPrepend() << asked.plan_name << ": ");
  if (!fitted) {
    report.add_warnings(
        "The float weights or the layers are no longer as the plan refined "
        "them, so all were "
        "fitted again, in the plan's formats.");
  }
  return fitted;
}

absl::Status CheckLayout(const v1::QuantizeModelRequest& request,
                         const LanguageJob& job,
                         const DeliveredParts& delivered, const Corpus& corpus,
                         const Host& host, v1::Report& report) {
  ASSIGN_OR_RETURN(
      const Json tokenizer,
      ReadJsonFile(request.folder(), "tokenizer.json", host.open_blob));
  return Judge(job.layout, delivered, job.runner)
      .Conclude(corpus.evaluation, Vocabulary(tokenizer), report);
}

}  // namespace

absl::StatusOr<QuantizeResult> QuantizeLayout(
    const v1::QuantizeModelRequest& request, const Layout& layout,
    absl::Time begun, const Host& host) {
  QuantizeResult result;
  v1::Report& report = result.report;
  StageClock clock(host.on_progress, report);
  const SampleRunner runner(host.threads,
                            std::bind_front(&StageClock::Advance, &clock));
  const Scratch scratch(host);
  v1::StageTime& import = *report.add_stages();
  import.set_stage(v1::STAGE_IMPORT);
  import.set_seconds(absl::ToDoubleSeconds(absl::Now() - begun));

  clock.Begin(v1::STAGE_PREPARE);
  ASSIGN_OR_RETURN(Outset outset, Outset::Of(request, layout, host));
  RETURN_IF_ERROR(KeepExtremesFloat(outset.matrices, runner, outset.rungs));
  const v1::Options& options = outset.asked.options;
  *report.mutable_options() = options;
  report.set_model_name(request.folder().name());
  DescribeEnvironment(report);
  const LanguageJob job{layout,  outset.matrices, outset.rungs, options,
                        scratch, runner,          clock};
  ASSIGN_OR_RETURN(const std::vector<std::string> digests,
                   DigestsOf(job.matrices, runner));
  ASSIGN_OR_RETURN(std::optional<Fitted> replayed,
                   Replay(outset, digests, report));
  ASSIGN_OR_RETURN(
      const Corpus corpus,
      MakeCorpus(request, layout, replayed ? 0 : CalibrationCost(job),
                 host.open_blob, runner));
  DescribeCorpus(corpus, report);

  Searched searched;
  if (!replayed) {
    ASSIGN_OR_RETURN(searched, SearchFormats(job, corpus.calibration,
                                             corpus.evaluation.size()));
  }
  clock.Begin(v1::STAGE_REALIZE);
  if (replayed) {
    searched.fit.weights = *std::move(replayed);
    ASSIGN_OR_RETURN(searched.delivered,
                     Deliver(layout, job.matrices, searched.fit.weights,
                             options.has_max_size(), scratch));
  }
  DescribeResult(job, searched, report);
  ASSIGN_OR_RETURN(
      result.plan,
      SaveBlockPlan(layout, job.matrices, digests, job.rungs,
                    std::exchange(searched.fit.weights, {}), options, scratch));

  clock.Begin(v1::STAGE_EVALUATE);
  RETURN_IF_ERROR(
      CheckLayout(request, job, searched.delivered, corpus, host, report));
  clock.End();
  Advise(std::nullopt, report);
  if (!report.verdict().passed()) return result;
  result.kept_files = request.folder();
  for (size_t i = 0; i < layout.parts.size(); ++i) {
    ReplaceModel(layout.parts[i].file, searched.delivered.parts[i].files,
                 result);
  }
  return result;
}

// docs/measurements/performance.md has the peaks.
absl::StatusOr<uint64_t> AdmitLayout(const v1::QuantizeModelRequest& request,
                                     const Layout& layout, const Host& host) {
  ASSIGN_OR_RETURN(const Outset outset, Outset::Of(request, layout, host));
  RETURN_IF_ERROR(ReadCorpus(request, layout, host.open_blob).status());
  double inside = 0;  // Weights in an ONNX file itself are not mapped.
  double packed = 0;
  for (const Part& part : layout.parts) {
    inside += part.source.files.onnx.size();
    const uint64_t bytes = part.source.files.TotalBytes();
    packed = std::max<double>(packed, bytes <= kMaxBytesToTime
                                          ? bytes
                                          : part.source.files.onnx.size());
  }
  double widest = 0;
  double largest = 0;
  for (const WeightMatrix& matrix : outset.matrices) {
    widest = std::max<double>(widest, matrix.inputs());
    largest = std::max<double>(largest, sizeof(float) * matrix.stored.size());
  }
  // Each thread holds both models' scores for a window, or those and their
  // gradient.
  const double scores =
      3 * sizeof(float) *
      std::min(512.0 * layout.settings.vocabulary, 64.0 * (1 << 20));
  const double fitting =
      std::min<double>(kMostWalkBytes, 2e5 * widest) + (12 * widest * widest);
  const double session =
      1.6 * WeightBytes(outset.matrices, FinestFormats(outset.rungs));
  const int runs = layout.IsLarge() ? 1 : host.threads;
  return (128 << 20) + inside +
         std::max(fitting, (2 * packed) + session + largest) + (runs * scores);
}

}  // namespace quantd
