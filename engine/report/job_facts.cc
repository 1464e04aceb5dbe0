#include <algorithm>
#include <map>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "common/version.h"
#include "engine/graph/padding.h"
#include "engine/onnx/shared_draws.h"
#include "engine/plan/outline.h"
#include "engine/report/report.h"
#include "engine/runtime/cpu.h"
#include "engine/runtime/dnnl_kernels.h"

namespace quantd {
namespace {

constexpr uint32_t kReportFormatVersion = 1;
constexpr uint64_t kNoteworthyBytes = 16 << 10;

// Warns if most float constants are read by operators that nothing here
// quantizes.
void WarnOfUnreachedWeights(const Network& network, v1::Report& report) {
  std::map<std::string, std::string> readers;  // By constant.
  for (const Layer& layer : network.layers) {
    if (!layer.weights.empty() || !layer.constants.empty() ||
        layer.prequantized) {
      continue;
    }
    for (const std::string& input : layer.node->inputs) {
      if (network.index.Constant(input, DType::kFloat32)) {
        readers[input] = layer.node->op;
      }
    }
  }
  std::map<std::string, uint64_t> bytes;  // By operator.
  uint64_t unreached = 0;
  for (const auto& [constant, op] : readers) {
    const uint64_t size = network.index.Constant(constant)->bytes().size();
    bytes[op] += size;
    unreached += size;
  }
  const uint64_t all = ConstantBytes(network.model());
  if (unreached < kNoteworthyBytes || 2 * unreached < all) return;
  report.add_warnings(absl::StrCat(
      100 * unreached / all,
      "% of the weights stay float, since operators such as ",
      std::ranges::max_element(bytes, {},
                               [](const auto& entry) { return entry.second; })
          ->first,
      " read them, which are not quantized."));
}

void ListCpuFallbacks(const Network& network, v1::Report& report) {
  const auto falls_back = network.target().falls_back;
  if (!falls_back) return;
  for (const Node& node : network.model().graph.nodes) {
    const std::string_view reason = falls_back(network.index, node);
    if (reason.empty()) continue;
    v1::CpuFallback& fallback = *report.add_cpu_fallbacks();
    fallback.set_node(node.name);
    fallback.set_op_type(node.op);
    fallback.set_reason(reason);
  }
}

void WarnOfFloatsOnNpu(const Network& network, const Plan& plan,
                       v1::Report& report) {
  const Target& target = network.target();
  if (!target.falls_back) return;
  const auto floats =
      std::ranges::count_if(network.layers, [&](const Layer& layer) {
        return plan[layer].precision == v1::PRECISION_FLOAT &&
               !layer.node->Is("Cast") &&
               target.falls_back(network.index, *layer.node).empty();
      });
  if (floats == 0) return;
  report.add_warnings(absl::StrCat(
      floats,
      " layer(s) stay float. The NPU computes them in float16, and one without "
      "float16 may refuse the model."));
}

// One that SettleAveragePools has to leave as it is.
bool IsDisputedPool(const Node& node) {
  if (!node.Is("AveragePool") || node.Get<int64_t>("ceil_mode", 0) == 0 ||
      node.Get<int64_t>("count_include_pad", 0) == 0) {
    return false;
  }
  const Shape kernel = node.Get("kernel_shape", Shape());
  return !CanPadApart(kernel, node.Get("strides", Shape(kernel.size(), 1)),
                      node.Get("pads", Shape(2 * kernel.size())));
}

}  // namespace

void DescribeEnvironment(v1::Report& report) {
  report.set_format_version(kReportFormatVersion);
  v1::Environment& environment = *report.mutable_environment();
  environment.set_quantd_version(Version());
  environment.set_onnxruntime_version(OnnxRuntimeVersion());
  environment.set_onednn_version(OneDnnVersion());
  environment.set_cpu_isa(OneDnnIsa());
  environment.set_cpu_name(CpuName());
}

void DescribeJob(const Datasets& data, bool calibrated, v1::Report& report) {
  DescribeEnvironment(report);
  v1::SampleCounts& samples = *report.mutable_samples();
  samples.set_calibration(calibrated ? data.calibration.size() : 0);
  samples.set_evaluation(data.evaluation.size());
  samples.set_evaluation_source(data.evaluation_source);
  report.mutable_warnings()->Add(data.warnings.begin(), data.warnings.end());
}

void DescribeCriteria(const Criteria& criteria, v1::Report& report) {
  if (criteria.has_floor && criteria.task.kind == v1::TASK_TENSOR) {
    report.mutable_options()->set_min_sqnr(kRuinedSqnrDb);
  }
}

void DescribePlan(const Network& network, const Plan& plan,
                  v1::Report& report) {
  v1::RefinementReport& done = *report.mutable_refinement();
  done.set_rescaled_nodes(plan.rescalings.size());
  for (const auto& [id, layer] : plan.fitted) {
    done.set_adaptively_rounded_layers(done.adaptively_rounded_layers() +
                                       (layer.weights.size() == 0 ? 0 : 1));
    done.set_corrected_biases(done.corrected_biases() +
                              (layer.bias.empty() ? 0 : 1));
  }
  if (done.raised_layers() > 0) {
    report.add_warnings(absl::StrCat(
        done.raised_layers(),
        " Conv, Gemm or MatMul layer(s) were given more precision, for "
        "accuracy. The report gives the reason for each."));
  }
  if (std::ranges::none_of(std::views::values(plan.layers),
                           &LayerChoice::IsQuantized) &&
      !plan.HasFloat16()) {
    report.add_warnings(
        "Nothing was quantized. Each layer's row gives its reason.");
  }
  if (!plan.HasFloat16()) WarnOfUnreachedWeights(network, report);
  ListCpuFallbacks(network, report);
  WarnOfFloatsOnNpu(network, plan, report);
  if (std::ranges::any_of(std::views::values(plan.activations),
                          &Grid::IsFloat8)) {
    report.add_warnings(
        "To run float8 in ONNX Runtime, set its graph optimization level to "
        "basic. Higher levels fuse it wrongly.");
  }
  const std::vector<const Node*> nodes = network.index.Nodes();
  const auto random = std::ranges::find_if(nodes, [](const Node* node) {
    return DrawsRandomNumbers(*node) && !HasSharedDraws(node->op);
  });
  if (random != nodes.end()) {
    report.add_warnings(absl::StrCat(
        "Node '", (*random)->name,
        "' draws random numbers, so the figures count its noise as error. Make "
        "the noise an input to measure the quantization alone."));
  }
  for (const Node* node : nodes) {
    if (!IsDisputedPool(*node)) continue;
    report.add_warnings(absl::StrCat(
        "Runtimes differ in what the last windows of '", node->name,
        "' count, with or without quantization. The figures are ONNX "
        "Runtime's."));
  }
  if (plan.options.nbit_activation() < 32) {
    report.add_warnings(absl::StrCat(
        "So that no sum can overflow ", plan.options.nbit_activation(),
        " bits, the weights of all but the smallest layers use only a few of "
        "their integers."));
  }
  if (plan.options.format() == v1::FORMAT_QDQ &&
      network.target().may_saturate && CanSaturate(network, plan)) {
    report.add_warnings(absl::StrCat(
        "Some int8 operands go past 64, so the model can saturate on ",
        kSaturatingCpus, "."));
  }
}

}  // namespace quantd
