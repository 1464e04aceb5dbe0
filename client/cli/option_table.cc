// The help for each field of Options, from which the manual's table is made
// too. A field's flag takes its name and syntax from options.proto, so that a
// new option needs only a line here.
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cli/flags.h"
#include "client/cli/option_values.h"
#include "quantd/v1/options.pb.h"

namespace quantd {
namespace {

struct Group {
  std::string_view title;
  bool applies_to_compare = false;
};

constexpr Group kResult{"The result"};
constexpr Group kLayers{"Which layers"};
constexpr Group kWidths{"Bit widths and scales"};
constexpr Group kCalibration{"Calibration"};
constexpr Group kRefinement{"Methods that lower the error"};
constexpr Group kInteger{"With --format integer"};
constexpr Group kAnalysis{"Finding the cause of an error"};
constexpr Group kRequirements{"Requirements", true};
constexpr Group kMeasuring{"Measuring", true};

struct Row {
  std::string_view field;
  Group group;
  // Empty for a bool, and for an enum whose values are to be listed.
  std::string_view value_name;
  std::string_view help;
  std::string_view by_default;
  bool is_per_layer = false;
};
constexpr bool kPerLayer = true;

// clang-format off
constexpr Row kRows[] = {
    {"preset", kResult, "", "How much effort to spend; it sets the other defaults", "default"},
    {"target", kResult, "", "The runtime that will run the model", "x86"},
    {"format", kResult, "", "The ONNX operators to write the model in; qdq (QuantizeLinear and DequantizeLinear) is for deployment", "qdq"},
    {"max_size", kResult, "SIZE", "The most that the model's files may take: bytes, 83MB, or 20% of the float model"},
    {"do_simulation", kResult, "", "The same as --format simulated"},

    {"task", kRequirements, "", "What the model is for, which decides its metrics and its default requirement", "auto"},
    {"task_outputs", kRequirements, "NAME,...", "The outputs that the task's metrics read"},
    {"require", kRequirements, "BOUND", "A bound that a metric must meet, such as 'kl<=0.05'; may be repeated"},
    {"min_sqnr", kRequirements, "DB|off", "The signal-to-quantization-noise ratio (SQNR) that every output must reach; off also drops the default requirement"},
    {"min_sqnr_off", kRequirements, "", "The same as --min-sqnr off"},
    {"max_drop", kRequirements, "POINTS", "The points of top-1 accuracy that may be lost; without labels, every changed answer counts"},
    {"atol", kRequirements, "X", "Require each output element to be within this absolute tolerance", "0.01"},
    {"rtol", kRequirements, "X", "The relative tolerance that is added to it", "0.01"},
    {"err_rate", kRequirements, "X", "The share of output tensors that may miss those tolerances; if negative, they are only reported", "0"},

    {"exclude", kLayers, "NODES", "Leave this node in float; takes a glob, and may be repeated"},
    {"skip_conv_layers", kLayers, "I,J,...", "Leave these 2-D convolutions in float, counted from 0 in running order"},
    {"skip_dense_layer", kLayers, "", "Leave Gemm and MatMul layers with weights in float", "false"},
    {"debug_enabled_ops", kLayers, "OP,OP,...", "Quantize only these operators, by ONNX's or TVM's names"},
    {"stop_after_global_pool", kLayers, "", "Leave all layers after a global average pool in float", "false"},
    {"precision", kLayers, "float|float16|weights_only|integer", "How far to quantize a layer; weights_only stores integers and computes in float", "integer", kPerLayer},
    {"fallback", kLayers, "", "Let quantd give a layer more precision where accuracy or speed needs it", "true", kPerLayer},

    {"nbit_input", kWidths, "BITS", "Bits of the activations that a layer reads, from 2 to 16", "8", kPerLayer},
    {"nbit_weight", kWidths, "BITS", "Bits of the weights, from 2 to 16", "the target's", kPerLayer},
    {"nbit_activation", kWidths, "BITS", "Bits of the accumulator, which sums a layer's products; weight scales grow until it cannot overflow", "32, or 64 for wide operands"},
    {"dtype_input", kWidths, "TYPE", "The activations' type: int8, uint8, int16, uint16, int32 (not in qdq) or float8e4m3fn (TensorRT)", "the target's", kPerLayer},
    {"dtype_weight", kWidths, "TYPE", "The weights' type, from the same list", "the target's", kPerLayer},
    {"dtype_activation", kWidths, "TYPE", "The accumulator's type: int16, int32 or int64", "int32 or int64"},
    {"dtype_float", kWidths, "float32|float16", "For TensorRT, the type of all that is not quantized", "the model's", kPerLayer},
    {"symmetric", kWidths, "", "Centre each activation's range on zero", "the target's", kPerLayer},
    {"per_channel", kWidths, "", "Give each output channel's weights their own scale", "true", kPerLayer},
    {"weight_scale", kWidths, "", "How the largest weight sets the scale", "fit", kPerLayer},
    {"weight_block_size", kWidths, "N", "With --precision weights_only, one scale for each N inputs of a weight matrix", "", kPerLayer},
    {"dynamic_range", kWidths, "", "Have Gemm and MatMul compute their input's scale on every run", "false", kPerLayer},

    {"calibrate_mode", kCalibration, "", "How each activation's range is chosen from the samples", "mse", kPerLayer},
    {"global_scale", kCalibration, "X", "In the mode global_scale, every range is from -X to X", "8", kPerLayer},
    {"percentile", kCalibration, "P", "In the mode percentile, the percentage of values that the range holds", "99.999", kPerLayer},
    {"calibrate_chunk_by", kCalibration, "N", "Has no effect; settings written for Apache TVM's quantizer have it"},

    {"equalize", kRefinement, "", "Rescale channels between convolutions, so that their ranges are alike", "true"},
    {"smooth", kRefinement, "", "Do the same before a transformer's MatMuls (SmoothQuant)", "true"},
    {"adaptive_rounding", kRefinement, "", "Round each weight so that it offsets earlier errors (GPTQ)", "true"},
    {"bias_correction", kRefinement, "", "Shift each bias to cancel the layer's mean error", "true"},
    {"range_search", kRefinement, "", "Widen a range where that makes the outputs more accurate", "true"},
    {"goal_sqnr", kRefinement, "DB", "Below this SQNR, give up to a quarter of the Conv, Gemm and MatMul layers more precision", "20"},
    {"tune_latency", kRefinement, "", "Time the model on the server, and compute in float where integers are no faster", "false"},

    {"rounding", kInteger, "", "Whether ties in a fixed-point multiply go up or away from zero", "upward"},
    {"round_for_shift", kInteger, "", "Round a right shift, instead of taking the floor", "true"},
    {"partition_conversions", kInteger, "", "Also write the integer part as a model of its own", "disabled"},

    {"random_batches", kMeasuring, "N", "Use so many random batches in place of samples", "5 with random data"},
    {"repeat", kMeasuring, "N", "Timed runs of each model; 0 turns timing off", "a few"},
    {"warm_up", kMeasuring, "N", "With --repeat, untimed runs before those", "10"},

    {"sensitivity", kAnalysis, "", "Measure the outputs with each layer alone quantized, and alone in float", "false"},
};
// clang-format on

OptionFlag FlagFor(const Row& row) {
  const auto* field = v1::Options::descriptor()->FindFieldByName(row.field);
  CHECK(field != nullptr) << row.field;
  OptionFlag flag{
      FlagName(*field),
      row.group.title,
      std::string(row.value_name),
      absl::StrCat(row.help,
                   row.by_default.empty()
                       ? ""
                       : absl::StrCat(" (default: ", row.by_default, ")"),
                   row.is_per_layer ? " [per layer]" : ""),
      field->type() == OptionField::TYPE_BOOL,
      row.group.applies_to_compare};
  if (flag.value_name.empty() && field->enum_type() != nullptr) {
    flag.value_name = absl::StrJoin(EnumWords(*field->enum_type()), "|");
  }
  return flag;
}

}  // namespace

std::span<const OptionFlag> AllOptionFlags() {
  static const auto* const flags = [] {
    auto* all = new std::vector<OptionFlag>;
    all->reserve(std::size(kRows));
    for (const Row& row : kRows) all->push_back(FlagFor(row));
    return all;
  }();
  return *flags;
}

}  // namespace quantd
