#include "engine/tasks/admission.h"

#include <algorithm>
#include <initializer_list>
#include <set>
#include <span>
#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/limits.h"
#include "engine/config/effort.h"
#include "engine/config/options.h"
#include "engine/config/selection.h"
#include "engine/data/datasets.h"
#include "engine/data/sample_set.h"
#include "engine/measure/latency.h"
#include "engine/onnx/source.h"
#include "engine/runtime/executor.h"
#include "engine/tasks/folder.h"
#include "engine/tasks/instructions.h"

namespace quantd {
namespace {

// Fitted to the peaks that docs/measurements/performance.md lists.
constexpr double kBaseBytes = 64 << 20;
constexpr double kCopiesOfPackedWeights = 3;
constexpr double kLiveActivations = 8;
// Taken for an activation of unknown size, in inputs.
constexpr double kUnknownActivation = 8;

// The batch's types and shapes, which decide whether it fits.
std::string Outline(const v1::Batch& batch, std::span<const Port> inputs) {
  std::string outline;
  for (const Port& input : inputs) {
    const v1::Tensor* tensor = FindInput(batch, inputs, input);
    if (tensor == nullptr) return "";
    absl::StrAppend(&outline, tensor->type(), ShapeText(tensor->shape()));
  }
  return outline;
}

// Loads a row of each kind of batch, and gives the bytes of the largest.
absl::StatusOr<double> CheckBatches(std::initializer_list<const Batches*> lists,
                                    std::span<const Port> inputs,
                                    const Host& host) {
  double largest = 0;
  std::set<std::string> seen;
  for (const Batches* batches : lists) {
    for (int index = 0; index < batches->size(); ++index) {
      v1::Batch batch = batches->Get(index);
      if (!seen.insert(Outline(batch, inputs)).second) continue;
      batch.clear_labels();  // What they should be depends on a run.
      SampleLocation row{&batch, index};
      const SampleSet whole(inputs, host.open_blob, {row});
      row.batch_rows = RowsIn(batch, inputs);
      if (row.batch_rows > 1) row.first_row = 0;
      ASSIGN_OR_RETURN(const Sample sample,
                       SampleSet(inputs, host.open_blob, {row}).Load(0),
                       _.SetPrepend() << whole.NameOf(0) << ": ");
      double bytes = 0;
      for (const Value& input : sample.inputs) {
        bytes += input.tensor.bytes().size();
      }
      largest = std::max(largest, bytes);
    }
  }
  return largest;
}

double LargestActivation(const Model& model, double sample_bytes) {
  double largest = sample_bytes;
  ForEachNode(model.graph, [&](const Node& node) {
    for (const std::string& output : node.outputs) {
      const auto found = model.types.find(output);
      if (found == model.types.end() || !found->second.shape) continue;
      const Shape& shape = *found->second.shape;
      const DType type = found->second.element;
      double bytes =
          BitWidth(type == DType::kFloat16 ? DType::kFloat32 : type) / 8.0;
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (shape[axis] >= 0) {
          bytes *= shape[axis];
        } else if (axis > 0) {
          largest = std::max(largest, kUnknownActivation * sample_bytes);
        }
      }
      // A transposed or converted weight is made once, not for each sample.
      const bool of_constants =
          std::ranges::all_of(node.inputs, [&](const std::string& input) {
            return model.constants.contains(input);
          });
      if (!of_constants) largest = std::max(largest, bytes);
    }
  });
  return largest;
}

// Both the engine and ONNX Runtime compute fp16 models in float32.
double HalfPrecisionBytes(const Model& model) {
  double bytes = 0;
  const auto count = [&](const Tensor* tensor) {
    if (tensor && tensor->type() == DType::kFloat16) {
      bytes += tensor->bytes().size();
    }
  };
  for (const auto& [name, constant] : model.constants) count(&constant);
  ForEachNode(model.graph,
              [&](const Node& node) { count(node.Find<Tensor>("value")); });
  return bytes;
}

double WidenedBytes(const Source& source) {
  return source.files.TotalBytes() + HalfPrecisionBytes(source.model);
}

double WeightBytes(const Source& source) {
  const double bytes = WidenedBytes(source);
  // Weights inside the ONNX file are copied once more, and widened ones are a
  // copy too; side files stay mapped.
  return bytes + source.files.onnx.size() +
         (2 * HalfPrecisionBytes(source.model)) +
         (kCopiesOfPackedWeights * std::min<double>(bytes, kMaxPackedBytes));
}

// A smaller model is timed in the room that its packed copies have left.
double TimingBytes(const Source& source, const v1::Options& options) {
  return options.repeat() > 0 && source.files.TotalBytes() > kMaxBytesToTime
             ? WidenedBytes(source)
             : 0;
}

// The size of the largest activation, once the batches have been checked.
absl::StatusOr<double> CheckedActivation(
    const Model& model, std::initializer_list<const Batches*> lists,
    const Host& host) {
  ASSIGN_OR_RETURN(const double sample_bytes,
                   CheckBatches(lists, model.graph.inputs, host));
  const double largest = LargestActivation(model, sample_bytes);
  // The task refuses such a tensor, and names it.
  return largest > kMaxTensorBytes ? 0 : largest;
}

// Refinement copies the weights, and holds many samples side by side.
double RefinementBytes(const Source& source, double activation,
                       const Instructions& asked, bool has_samples) {
  const double weights = WidenedBytes(source);
  if (weights > kLargeWeightBytes &&
      (asked.plan || !has_samples || !AsksForRefinement(asked.options))) {
    return 0;
  }
  const Effort effort = EffortFor(asked.options);
  const double most =
      std::max<double>(effort.walk_bytes, Effort().widest_samples * activation);
  // Unlike the executor, its steps pack their weights whatever the model's
  // size.
  const double packed =
      std::max(0.0, weights - (kCopiesOfPackedWeights * kMaxPackedBytes));
  return weights + packed + std::min(effort.widest_samples * activation, most);
}

}  // namespace

absl::StatusOr<uint64_t> AdmitQuantize(const v1::QuantizeModelRequest& request,
                                       const Host& host) {
  if (request.has_folder()) {
    ASSIGN_OR_RETURN(const std::optional<Layout> layout,
                     FindLayout(request, host.open_blob));
    return layout ? AdmitLayout(request, *layout, host)
                  : AdmitEach(request, host);
  }
  ASSIGN_OR_RETURN(const Instructions asked,
                   Instructions::Read(request, host.open_blob));
  ASSIGN_OR_RETURN(
      const Source source,
      LoadSource(request.model(), host.open_blob, OpsetFor(asked.options)));
  RETURN_IF_ERROR(Selection::Match(asked.options, source.model).status());
  const std::string_view hint = IsCachingDecoder(source.model)
                                    ? ". For a decoder, quantize the folder "
                                      "that it is in: that needs only token ids"
                                    : "";
  RETURN_IF_ERROR(CheckSources(asked.SourcesOf(request, source.model),
                               source.model.graph.inputs))
          .SetAppend()
      << hint;
  ASSIGN_OR_RETURN(
      const double activation,
      CheckedActivation(source.model,
                        {&request.calibration(), &request.evaluation()}, host),
      _.SetAppend() << hint);
  return kBaseBytes + WeightBytes(source) + TimingBytes(source, asked.options) +
         (host.threads * kLiveActivations * activation) +
         RefinementBytes(source, activation, asked,
                         !request.calibration().empty());
}

absl::StatusOr<uint64_t> AdmitCompare(const v1::CompareModelsRequest& request,
                                      const Host& host) {
  RETURN_IF_ERROR(ResolveComparisonOptions(request.options()).status());
  ASSIGN_OR_RETURN(const Source first,
                   LoadSource(request.reference(), host.open_blob));
  Source second;
  if (request.runtime().empty()) {
    ASSIGN_OR_RETURN(second, LoadSource(request.candidate(), host.open_blob));
  }
  ASSIGN_OR_RETURN(
      const double activation,
      CheckedActivation(first.model, {&request.evaluation()}, host));
  return kBaseBytes + WeightBytes(first) + WeightBytes(second) +
         TimingBytes(first, request.options()) +
         TimingBytes(second, request.options()) +
         (host.threads * kLiveActivations * activation);
}

absl::StatusOr<uint64_t> AdmitSplit(const v1::SplitModelRequest& request,
                                    const Host& host) {
  ASSIGN_OR_RETURN(const Source source,
                   LoadSource(request.model(), host.open_blob));
  return kBaseBytes + WeightBytes(source);
}

}  // namespace quantd
