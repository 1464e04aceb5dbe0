#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/report/report.h"

namespace quantd {
namespace {

// Names outputs, layers and tensors as "encoder.onnx: logits".
v1::Report Prefixed(v1::Report report) {
  const auto prefix = [&](std::string* text) {
    if (!text->empty()) *text = absl::StrCat(report.model_name(), ": ", *text);
  };
  for (auto& output : *report.mutable_outputs()) prefix(output.mutable_name());
  for (auto& range : *report.mutable_ranges()) prefix(range.mutable_tensor());
  for (auto& warning : *report.mutable_warnings()) prefix(&warning);
  for (auto& fallback : *report.mutable_cpu_fallbacks()) {
    prefix(fallback.mutable_node());
  }
  for (auto& layer : *report.mutable_layers()) {
    prefix(layer.mutable_name());
    for (auto& tensor : *layer.mutable_rounded_tensors()) prefix(&tensor);
  }
  for (auto& metric : *report.mutable_metrics()) {
    if (metric.output().empty()) {
      metric.set_output(report.model_name());
    } else {
      prefix(metric.mutable_output());
    }
  }
  v1::Verdict& verdict = *report.mutable_verdict();
  prefix(verdict.mutable_summary());
  for (auto& advice : *verdict.mutable_advice()) prefix(&advice);
  for (auto& suggestion : *verdict.mutable_suggestions()) {
    prefix(suggestion.mutable_texts(0));
  }
  return report;
}

// Of each integer field, which must all be unsigned.
void AddCounts(const google::protobuf::Message& more,
               google::protobuf::Message& sums) {
  const auto& reflection = *sums.GetReflection();
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  reflection.ListFields(more, &fields);
  for (const auto* field : fields) {
    if (field->cpp_type() == field->CPPTYPE_UINT64) {
      reflection.SetUInt64(&sums, field,
                           reflection.GetUInt64(sums, field) +
                               reflection.GetUInt64(more, field));
    } else if (field->cpp_type() == field->CPPTYPE_UINT32) {
      reflection.SetUInt32(&sums, field,
                           reflection.GetUInt32(sums, field) +
                               reflection.GetUInt32(more, field));
    }
  }
}

void Join(const v1::Verdict& more, v1::Verdict& all) {
  if (all.passed() && more.heading() != "Passed") {
    all.set_heading(more.heading());
  }
  all.set_passed(all.passed() && more.passed());
  absl::StrAppend(all.mutable_summary(), " ", more.summary());
  all.mutable_advice()->MergeFrom(more.advice());
  all.mutable_suggestions()->MergeFrom(more.suggestions());
  if (more.samples_to_settle() > all.samples_to_settle()) {
    all.set_samples_to_settle(more.samples_to_settle());
  }
}

void Join(const v1::Report& more, v1::Report& all) {
  Join(more.verdict(), *all.mutable_verdict());
  all.mutable_outputs()->MergeFrom(more.outputs());
  all.mutable_metrics()->MergeFrom(more.metrics());
  all.mutable_layers()->MergeFrom(more.layers());
  all.mutable_cpu_fallbacks()->MergeFrom(more.cpu_fallbacks());
  all.mutable_ranges()->MergeFrom(more.ranges());
  all.mutable_warnings()->MergeFrom(more.warnings());
  all.mutable_worst_samples()->MergeFrom(more.worst_samples());
  AddCounts(more.sizes(), *all.mutable_sizes());
  AddCounts(more.samples(), *all.mutable_samples());
  const uint32_t cost_model =
      std::max(all.refinement().cost_model(), more.refinement().cost_model());
  AddCounts(more.refinement(), *all.mutable_refinement());
  all.mutable_refinement()->set_cost_model(cost_model);
  // The later sources are the weaker evidence.
  all.mutable_samples()->set_evaluation_source(std::max(
      all.samples().evaluation_source(), more.samples().evaluation_source()));
  for (const v1::StageTime& time : more.stages()) {
    const auto same = std::ranges::find(*all.mutable_stages(), time.stage(),
                                        &v1::StageTime::stage);
    if (same == all.mutable_stages()->end()) {
      *all.add_stages() = time;
    } else {
      same->set_seconds(same->seconds() + time.seconds());
    }
  }
  if (all.task() != more.task()) all.set_task("tensor");
  all.set_task_reason("each model was judged on its own");
  // These are of one model. The metrics have each one's.
  all.clear_latency();
  all.clear_accuracy();
  all.clear_tolerance();
}

}  // namespace

v1::Report JoinReports(std::span<const v1::Report> reports) {
  if (reports.size() == 1) return reports[0];
  v1::Report all = Prefixed(reports[0]);
  for (const v1::Report& report : reports.subspan(1)) {
    Join(Prefixed(report), all);
  }
  return all;
}

void AddUnchanged(const std::string& name, uint64_t bytes, v1::Report& report) {
  v1::Sizes& sizes = *report.mutable_sizes();
  sizes.set_float_bytes(sizes.float_bytes() + bytes);
  sizes.set_quantized_bytes(sizes.quantized_bytes() + bytes);
  report.add_warnings(
      absl::StrCat(name, " had no samples, so it was carried over as it is."));
}

}  // namespace quantd
