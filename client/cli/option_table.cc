// The help for each field of Options. A field's flag takes its name and syntax
// from options.proto, so that a new option needs only a line here.
#include <vector>

#include "absl/log/check.h"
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
constexpr Group kGrids{"Grids"};
constexpr Group kCalibration{"Calibration"};
constexpr Group kRefinement{"Refinement"};
constexpr Group kInteger{"With --format integer"};
constexpr Group kAnalysis{"Analysis"};
constexpr Group kRequirements{"Requirements", true};
constexpr Group kMeasuring{"Measuring", true};

struct Row {
  std::string_view field;
  Group group;
  // Empty for a bool, and for an enum whose values are to be listed.
  std::string_view value_name;
  std::string_view help;
};

// clang-format off
constexpr Row kRows[] = {
    {"preset", kResult, "", "The defaults of the other options"},
    {"target", kResult, "", "The runtime to lay the model out for"},
    {"format", kResult, "", "The operators that the model is written in"},
    {"max_size", kResult, "SIZE", "Of all the model's files: bytes, or such as 83MB or 20%"},
    {"do_simulation", kResult, "", "The same as --format simulated"},

    {"exclude", kLayers, "NODES", "Leave a node, or a glob of them, in float; repeatable"},
    {"skip_conv_layers", kLayers, "I,J,...", "Convolutions to leave in float, counted from 0"},
    {"skip_dense_layer", kLayers, "", "Leave matrix products with constant weights in float"},
    {"debug_enabled_ops", kLayers, "OP,OP,...", "Quantize only these operators"},
    {"stop_after_global_pool", kLayers, "", "Leave in float what follows a global average pool"},
    {"precision", kLayers, "float|float16|weights_only|integer", "The most that a layer is given"},
    {"fallback", kLayers, "", "Move a layer that quantizing ruins toward float"},

    {"nbit_input", kGrids, "BITS", "Of the activations that a layer reads"},
    {"nbit_weight", kGrids, "BITS", "Of weights"},
    {"nbit_activation", kGrids, "BITS", "Of the sums in an integer kernel"},
    {"dtype_input", kGrids, "TYPE", "What holds those activations, such as int8 or float8e4m3fn"},
    {"dtype_weight", kGrids, "TYPE", "What holds weights"},
    {"dtype_activation", kGrids, "TYPE", "What holds sums"},
    {"dtype_float", kGrids, "float32|float16", "For a GPU, the type of all that is not quantized"},
    {"symmetric", kGrids, "", "Put zero in the middle of each activation's range"},
    {"per_channel", kGrids, "", "Give weights a scale for each output channel"},
    {"weight_scale", kGrids, "", "How the largest weight becomes a scale"},
    {"weight_block_size", kGrids, "N", "With --precision weights_only, a scale for each N inputs of a matrix"},
    {"dynamic_range", kGrids, "", "Have matrix products find their input's range on every run"},

    {"calibrate_mode", kCalibration, "", "How ranges are chosen"},
    {"global_scale", kCalibration, "X", "Under that mode, each range is from -X to X"},
    {"percentile", kCalibration, "P", "Under that mode, the percentage of values in range"},
    {"calibrate_chunk_by", kCalibration, "N", "Accepted, and without effect"},

    {"equalize", kRefinement, "", "Even out the channels of activations"},
    {"smooth", kRefinement, "", "The same for a transformer's matrix products"},
    {"adaptive_rounding", kRefinement, "", "Round weights so as to make up for earlier errors"},
    {"bias_correction", kRefinement, "", "Take each layer's mean error out of its bias"},
    {"range_search", kRefinement, "", "Try other ranges, by their effect on the outputs"},
    {"goal_sqnr", kRefinement, "DB", "Under this, move up to a quarter of the products to float"},
    {"tune_latency", kRefinement, "", "Compute in float where the server measures integers to be slower"},

    {"rounding", kInteger, "", "Where ties go in a fixed-point multiply"},
    {"round_for_shift", kInteger, "", "Round right shifts instead of taking the floor"},
    {"partition_conversions", kInteger, "", "Also write the integer core as a model of its own"},

    {"task", kRequirements, "", "What the model is for, which decides its metrics and its default requirement"},
    {"task_outputs", kRequirements, "NAME,...", "The outputs that the task is judged on"},
    {"require", kRequirements, "BOUND", "A bound on a metric, such as 'kl<=0.05'; repeatable"},
    {"min_sqnr", kRequirements, "DB|off", "What the worst output must reach; off drops the default requirement"},
    {"min_sqnr_off", kRequirements, "", "The same as --min-sqnr off"},
    {"max_drop", kRequirements, "POINTS", "The top-1 accuracy, or agreement, that may be lost"},
    {"atol", kRequirements, "X", "Absolute tolerance of each output element"},
    {"rtol", kRequirements, "X", "Relative tolerance of each output element"},
    {"err_rate", kRequirements, "X", "The share of output tensors that may miss those; if negative, only report"},

    {"random_batches", kMeasuring, "N", "Draw so many random batches in place of data"},
    {"repeat", kMeasuring, "N", "Timed runs of each model; 0 times nothing"},
    {"warm_up", kMeasuring, "N", "Untimed runs before those"},

    {"sensitivity", kAnalysis, "", "Run the model with each layer quantized alone, and alone in float"},
};
// clang-format on

OptionFlag FlagFor(const Row& row) {
  const auto* field = v1::Options::descriptor()->FindFieldByName(row.field);
  CHECK(field != nullptr) << row.field;
  OptionFlag flag{FlagName(*field),
                  row.group.title,
                  std::string(row.value_name),
                  row.help,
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
