#include "engine/tasks/instructions.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "engine/base/invalid.h"
#include "engine/config/effort.h"
#include "engine/config/options.h"
#include "engine/graph/graph_index.h"
#include "engine/graph/linear.h"
#include "engine/metrics/requirement.h"
#include "engine/plan/plan_file.h"
#include "engine/plan/saved_form.h"
#include "engine/targets/target.h"

namespace quantd {
namespace {

// A bound on size_ratio is searched for as max_size is.
v1::Options WithSizeBound(v1::Options options) {
  for (const std::string& text : options.require().values()) {
    const auto bound = Requirement::Parse(text);
    if (bound.ok() && bound->metric == "size_ratio" && !bound->is_least &&
        bound->bound > 0 && !options.has_max_size()) {
      options.set_max_size(absl::StrCat(100 * bound->bound, "%"));
    }
  }
  return options;
}

// The range of an input's grid, which may come after a change of layout.
std::optional<Bounds> PlannedRange(const v1::Plan& plan,
                                   const GraphIndex& index,
                                   const std::string& value) {
  const auto grid =
      std::ranges::find(plan.activations(), value, &v1::TensorPlan::name);
  if (grid != plan.activations().end() && grid->scales_size() > 0) {
    return FromMessage(*grid).Ends();
  }
  const std::vector<const Node*> readers = index.Consumers(value);
  if (readers.size() != 1 || !readers[0]->Is("Transpose")) return std::nullopt;
  return PlannedRange(plan, index, readers[0]->outputs[0]);
}

// Such a model, mostly a transformer, has outlier channels. Unless they are
// smoothed, the layers that read them must stay in float, and take most of its
// time.
bool IsLargeAndDense(const Model& model) {
  constexpr size_t kLeastDenseBytes = 16 << 20;
  const GraphIndex index(model);
  size_t dense = 0;
  size_t convolved = 0;
  for (const Node& node : model.graph.nodes) {
    if (const std::optional<Linear> linear = Linear::Match(index, node)) {
      (linear->is_matrix ? dense : convolved) +=
          linear->weights->bytes().size();
    }
  }
  return dense > std::max(kLeastDenseBytes, convolved);
}

bool IsMostlyHalf(const Model& model) {
  std::map<DType, int64_t> elements;
  const auto count = [&](const Tensor* tensor) {
    if (tensor) elements[tensor->type()] += tensor->size();
  };
  for (const auto& [name, constant] : model.constants) count(&constant);
  ForEachNode(model.graph,
              [&](const Node& node) { count(node.Find<Tensor>("value")); });
  return elements[DType::kFloat16] > elements[DType::kFloat32];
}

}  // namespace

absl::StatusOr<Instructions> Instructions::Read(
    const v1::QuantizeModelRequest& request, const BlobOpener& open_blob) {
  Instructions read;
  if (!request.has_plan()) {
    ASSIGN_OR_RETURN(read.options,
                     ResolveOptions(WithSizeBound(request.options())));
    return read;
  }
  read.plan_name =
      request.plan().name().empty() ? "the plan" : request.plan().name();
  ASSIGN_OR_RETURN(const SharedBytes json, open_blob(request.plan().json()));
  if (request.plan().has_weights()) {
    ASSIGN_OR_RETURN(read.refined_weights, open_blob(request.plan().weights()));
  }
  ASSIGN_OR_RETURN(read.plan, PlanFromJson(json.view()),
                   _.SetPrepend() << read.plan_name << ": ");
  if (request.has_model() && !read.plan->files().empty()) {
    return Invalid(read.plan_name,
                   ": it is the plan of a folder, not of one model");
  }
  ASSIGN_OR_RETURN(read.options,
                   ResolveOptions(request.options(), read.plan->options()));
  return read;
}

absl::StatusOr<Source> Instructions::Load(const v1::Model& model,
                                          const BlobOpener& open_blob) {
  ASSIGN_OR_RETURN(Source source,
                   LoadSource(model, open_blob, OpsetFor(options)));
  if (plan || options.has_dtype_float() ||
      !TargetFor(options).has_half_scales ||
      options.precision() == v1::PRECISION_FLOAT16 ||
      !IsMostlyHalf(source.model)) {
    return source;
  }
  options.set_dtype_float(v1::DATA_TYPE_FLOAT16);
  if (source.model.opset() >= OpsetFor(options)) return source;
  source = {};
  return LoadSource(model, open_blob, OpsetFor(options));
}

void Instructions::AdaptTo(const v1::QuantizeModelRequest& request,
                           const Model& prepared) {
  if (options.preset() == v1::PRESET_FAST && !request.options().has_smooth() &&
      calibrates() && !request.calibration().empty() &&
      ConstantBytes(prepared) <= kLargeWeightBytes &&
      IsLargeAndDense(prepared)) {
    options.set_smooth(true);
  }
}

bool Instructions::calibrates() const {
  return !plan && NeedsCalibration(options);
}

DataSources Instructions::SourcesOf(const v1::QuantizeModelRequest& request,
                                    const Model& prepared) const {
  DataSources sources{request.calibration(), request.evaluation(), std::nullopt,
                      calibrates()};
  if (options.has_random_batches()) {
    sources.random_batches = options.random_batches();
  }
  // Ranges from real data tell whether pixels go up to 1 or to 255.
  if (plan && NeedsCalibration(options)) {
    const GraphIndex index(prepared);
    for (const Port& input : prepared.graph.inputs) {
      if (const auto range = PlannedRange(*plan, index, input.name)) {
        sources.random_ranges[input.name] = *range;
      }
    }
  }
  return sources;
}

}  // namespace quantd
