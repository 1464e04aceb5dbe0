#include "engine/config/options.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "engine/base/invalid.h"
#include "engine/config/option_fields.h"
#include "engine/config/scheme.h"
#include "engine/metrics/criteria.h"
#include "engine/targets/target.h"
#include "google/protobuf/text_format.h"

namespace quantd {
namespace {

constexpr uint32_t kMaxRuns = 100'000;

constexpr std::string_view kDefaultPreset = R"pb(
  preset: PRESET_DEFAULT
  target: TARGET_X86
  per_channel: true
  weight_scale: WEIGHT_SCALE_FIT
  calibrate_mode: CALIBRATE_MODE_MSE
  equalize: true
  smooth: true
  adaptive_rounding: true
  bias_correction: true
  range_search: true
  goal_sqnr: 20
)pb";

constexpr std::string_view kNoRefinement = R"pb(
  equalize: false
  smooth: false
  adaptive_rounding: false
  bias_correction: false
  range_search: false
  goal_sqnr: 0
)pb";

constexpr std::string_view kTvmPreset = R"pb(
  skip_conv_layers { values: 0 }
  skip_dense_layer: true
  stop_after_global_pool: true
  fallback: false
  nbit_input: 8
  nbit_weight: 8
  symmetric: true
  per_channel: false
  weight_scale: WEIGHT_SCALE_POWER2
  calibrate_mode: CALIBRATE_MODE_GLOBAL_SCALE
  min_sqnr_off: true
)pb";

constexpr std::string_view kIntegerFormatDefaults = R"pb(
  rounding: ROUNDING_UPWARD
  round_for_shift: true
  partition_conversions: PARTITION_CONVERSIONS_DISABLED
)pb";

v1::Options FromText(std::string_view text) {
  v1::Options options;
  CHECK(google::protobuf::TextFormat::ParseFromString(text, &options));
  return options;
}

bool Agree(const OptionField& field, const v1::Options& left,
           const v1::Options& right) {
  return Only(field, left).SerializeAsString() ==
         Only(field, right).SerializeAsString();
}

absl::Status ResolveChecks(v1::Options& options) {
  if (options.has_min_sqnr_off() && !options.min_sqnr_off()) {
    options.clear_min_sqnr_off();
  }
  if (!std::isfinite(options.min_sqnr())) {
    return Invalid("option min_sqnr is ", options.min_sqnr(),
                   "; expected a finite number of dB, or min_sqnr_off");
  }
  for (const auto& [name, value] :
       {std::pair("atol", options.atol()), std::pair("rtol", options.rtol()),
        std::pair("max_drop", options.max_drop())}) {
    if (!std::isfinite(value) || value < 0) {
      return Invalid("option ", name, " is ", value, "; expected 0 or more");
    }
  }
  for (const std::string& text : options.require().values()) {
    ASSIGN_OR_RETURN(const Requirement requirement, Requirement::Parse(text));
    if (requirement.metric == "latency_ratio" && options.has_repeat() &&
        options.repeat() == 0) {
      return Invalid("a bound on latency_ratio needs a repeat above 0");
    }
  }
  if (!(options.err_rate() <= 1)) {
    return Invalid("option err_rate is ", options.err_rate(),
                   "; expected a share up to 1, or a negative number");
  }
  if (std::max({options.repeat(), options.warm_up(),
                options.random_batches()}) > kMaxRuns) {
    return Invalid("options repeat, warm_up and random_batches go up to ",
                   kMaxRuns);
  }
  if (options.has_random_batches() && options.random_batches() == 0) {
    return Invalid("option random_batches is 0; expected 1 or more");
  }
  if (options.has_warm_up() && options.repeat() == 0) {
    return Invalid("option warm_up needs a repeat above 0");
  }
  return absl::OkStatus();
}

absl::Status ResolveRefinement(v1::Options& options) {
  if (!std::isfinite(options.goal_sqnr()) || options.goal_sqnr() < 0) {
    return Invalid("option goal_sqnr is ", options.goal_sqnr(),
                   "; expected 0 or more");
  }
  // A float keeps its relative precision, however faint its channel.
  if (options.dtype_input() == v1::DATA_TYPE_FLOAT8E4M3FN ||
      options.dtype_weight() == v1::DATA_TYPE_FLOAT8E4M3FN) {
    FillIn(FromText("equalize: false smooth: false"), options);
  }
  // Who sets the ranges by hand expects the data to change nothing.
  if (options.preset() == v1::PRESET_FAST ||
      options.preset() == v1::PRESET_TVM ||
      options.calibrate_mode() == v1::CALIBRATE_MODE_GLOBAL_SCALE) {
    FillIn(FromText(kNoRefinement), options);
  } else if (options.has_calibrate_mode() && !options.has_range_search() &&
             options.calibrate_mode() != v1::CALIBRATE_MODE_MSE &&
             options.preset() != v1::PRESET_BEST) {
    options.set_range_search(
        false);  // Who names a way to choose ranges gets it.
  }
  return absl::OkStatus();
}

// The first option of the integer format that is not at its default, or null.
const OptionField* IntegerFormatOption(const v1::Options& options) {
  const v1::Options defaults = FromText(kIntegerFormatDefaults);
  for (const OptionField* field : FieldsSetIn(defaults)) {
    if (v1::Options::GetReflection()->HasField(options, field) &&
        !Agree(*field, options, defaults)) {
      return field;
    }
  }
  return nullptr;
}

absl::Status ResolveFormat(v1::Options& options) {
  const OptionField* integer_option = IntegerFormatOption(options);
  if (!options.has_format()) {
    options.set_format(integer_option ? v1::FORMAT_INTEGER : v1::FORMAT_QDQ);
    if (options.do_simulation()) options.set_format(v1::FORMAT_SIMULATED);
  }
  if (options.has_do_simulation() &&
      options.do_simulation() != (options.format() == v1::FORMAT_SIMULATED)) {
    return Invalid("options do_simulation and format contradict each other");
  }
  options.clear_do_simulation();
  if (options.format() != v1::FORMAT_INTEGER) {
    return integer_option ? Invalid("option ", integer_option->name(),
                                    " applies to format integer alone")
                          : absl::OkStatus();
  }
  if (const Target& target = NamedTarget(options); !target.in_onnx_runtime) {
    return Invalid(target.name, " needs format qdq or simulated, not integer");
  }
  FillIn(FromText(kIntegerFormatDefaults), options);
  return absl::OkStatus();
}

// The scheme of a layer without an override, and then that of each override.
absl::StatusOr<std::vector<Scheme>> SchemesOf(v1::Options options) {
  const auto overrides = std::move(*options.mutable_overrides());
  options.clear_overrides();
  std::vector<Scheme> schemes;
  ASSIGN_OR_RETURN(schemes.emplace_back(), MakeScheme(options),
                   _.SetPrepend() << "option ");
  for (const v1::Override& entry : overrides) {
    const std::string where =
        absl::StrCat("the override for '", entry.nodes(), "': ");
    const std::vector<const OptionField*> fields = FieldsSetIn(entry.options());
    if (fields.empty()) return Invalid(where, "it sets no option");
    for (const OptionField* field : fields) {
      if (ScopeOf(*field) == Scope::kLayer) continue;
      return Invalid(where, field->name(), " is not an option of one layer");
    }
    v1::Options merged = entry.options();
    FillIn(options, merged);
    ASSIGN_OR_RETURN(schemes.emplace_back(), MakeScheme(merged),
                     _.SetPrepend() << where);
    if ((schemes.back().input_type == DType::kFloat8) !=
        (schemes[0].input_type == DType::kFloat8)) {
      return Invalid(where, "one model cannot have both integers and float8");
    }
  }
  return schemes;
}

absl::Status ResolveSums(const std::vector<Scheme>& schemes,
                         v1::Options& options) {
  int64_t product_bits = 0;
  for (const Scheme& scheme : schemes) {
    product_bits = std::max<int64_t>(
        product_bits, scheme.input_bits + scheme.weight_bits.value_or(8));
  }
  if (!options.has_nbit_activation()) {
    options.set_nbit_activation(
        options.has_dtype_activation()
            ? BitWidth(static_cast<DType>(options.dtype_activation()))
            : (product_bits > 16 ? 64 : 32));
  }
  const int64_t bits = options.nbit_activation();
  if (!options.has_dtype_activation()) {
    options.set_dtype_activation(bits > 32 ? v1::DATA_TYPE_INT64
                                           : v1::DATA_TYPE_INT32);
  }
  const v1::DataType type = options.dtype_activation();
  if (type != v1::DATA_TYPE_INT16 && type != v1::DATA_TYPE_INT32 &&
      type != v1::DATA_TYPE_INT64) {
    return Invalid("option dtype_activation should be int16, int32 or int64");
  }
  const int held = BitWidth(static_cast<DType>(type));
  if (bits < product_bits || bits > held) {
    return Invalid("option nbit_activation is ", bits, ", but one product has ",
                   product_bits, " bits, and dtype_activation holds ", held);
  }
  return absl::OkStatus();
}

// Whether `resolved` has the field's value, or one that follows from its
// others.
bool IsImplied(const OptionField& field, const v1::Options& options,
               const v1::Options& resolved) {
  if (Agree(field, options, resolved)) return true;
  if (ScopeOf(field) != Scope::kLayer) return false;
  v1::Options with_it = Only(field, options);
  FillIn(resolved, with_it);
  const auto schemes = SchemesOf(with_it);
  return schemes.ok() && *schemes == *SchemesOf(resolved);
}

// A default value is no mistake, as when a whole TVM qconfig is written out.
absl::Status CheckCalibration(const std::vector<Scheme>& schemes,
                              const v1::Options& options) {
  const auto is_unused = [&](double Scheme::* value, double by_default,
                             v1::CalibrateMode mode) {
    return std::ranges::any_of(schemes,
                               [&](const Scheme& scheme) {
                                 return scheme.*value != by_default;
                               }) &&
           std::ranges::count(schemes, mode, &Scheme::calibrate_mode) == 0;
  };
  if (is_unused(&Scheme::percentile, kDefaultPercentile,
                v1::CALIBRATE_MODE_PERCENTILE)) {
    return Invalid("option percentile needs calibrate_mode percentile");
  }
  if (is_unused(&Scheme::global_scale, kDefaultGlobalScale,
                v1::CALIBRATE_MODE_GLOBAL_SCALE)) {
    return Invalid("option global_scale needs calibrate_mode global_scale");
  }
  if (options.has_calibrate_chunk_by() && options.calibrate_chunk_by() < 1 &&
      options.calibrate_chunk_by() != -1) {
    return Invalid("option calibrate_chunk_by is ",
                   options.calibrate_chunk_by(), "; expected -1, or 1 or more");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::Options> ResolveOptions(v1::Options options) {
  RETURN_IF_ERROR(CheckKnown(options));
  RETURN_IF_ERROR(ResolveChecks(options));
  if (options.preset() == v1::PRESET_TVM) FillIn(FromText(kTvmPreset), options);
  RETURN_IF_ERROR(ResolveRefinement(options));
  FillIn(FromText(kDefaultPreset), options);

  RETURN_IF_ERROR(ResolveFormat(options));
  if (options.tune_latency() &&
      (options.format() != v1::FORMAT_QDQ || !NamedTarget(options).runs_here)) {
    return Invalid(
        "option tune_latency measures ONNX Runtime on the server's CPU, so it "
        "needs format qdq and target x86 or x86-vnni");
  }
  if (options.has_max_size()) {
    RETURN_IF_ERROR(ParseMaxSize(options.max_size(), 1).status());
  }
  if (!options.has_symmetric()) {
    options.set_symmetric(TargetFor(options).symmetric_only);
  }
  ASSIGN_OR_RETURN(const std::vector<Scheme> schemes, SchemesOf(options));
  RETURN_IF_ERROR(ResolveSums(schemes, options));
  RETURN_IF_ERROR(CheckCalibration(schemes, options));
  if (options.calibrate_mode() == v1::CALIBRATE_MODE_PERCENTILE) {
    options.set_percentile(schemes[0].percentile);
  } else if (options.calibrate_mode() == v1::CALIBRATE_MODE_GLOBAL_SCALE) {
    options.set_global_scale(schemes[0].global_scale);
  }
  return options;
}

absl::StatusOr<v1::Options> ResolveOptions(const v1::Options& options,
                                           const v1::Options& planned) {
  ASSIGN_OR_RETURN(const v1::Options before, ResolveOptions(planned),
                   _.SetPrepend() << "in the plan, ");
  v1::Options merged = options;
  RETURN_IF_ERROR(CheckKnown(merged));
  v1::Options inherited = OptionsOfPlan(before);
  for (const OptionField* field : FieldsSetIn(merged)) {
    const Scope scope = ScopeOf(*field);
    if (scope != Scope::kLayer && scope != Scope::kPlan) continue;
    if (IsImplied(*field, merged, before)) {
      v1::Options::GetReflection()->ClearField(&merged, field);
    } else {
      return Invalid("option ", field->name(),
                     " is not what the plan was made with; leave it out, edit "
                     "the plan, or calibrate again");
    }
  }
  if (merged.do_simulation() ||
      (merged.has_format() && merged.format() != before.format())) {
    for (const OptionField* field : FieldsSetIn(inherited)) {
      if (ScopeOf(*field) != Scope::kRealize) continue;
      v1::Options::GetReflection()->ClearField(&inherited, field);
    }
    inherited.clear_tune_latency();  // Its choices are in the plan's layers.
  }
  FillIn(inherited, merged);
  RETURN_IF_ERROR(ResolveFormat(merged));
  if (&TargetFor(merged) != &TargetFor(before)) {
    return Invalid("the plan is for ", v1::Format_Name(before.format()),
                   ", whose layers are not those of ",
                   v1::Format_Name(merged.format()), "; calibrate again");
  }
  return ResolveOptions(merged);
}

absl::StatusOr<v1::Options> ResolveComparisonOptions(v1::Options options) {
  RETURN_IF_ERROR(CheckKnown(options));
  for (const OptionField* field : FieldsSetIn(options)) {
    if (ScopeOf(*field) == Scope::kCheck) continue;
    return Invalid("option ", field->name(), " does not apply to a comparison");
  }
  RETURN_IF_ERROR(ResolveChecks(options));
  return options;
}

v1::Options OptionsOfPlan(v1::Options options) {
  for (const OptionField* field : FieldsSetIn(options)) {
    if (ScopeOf(*field) == Scope::kCheck || ScopeOf(*field) == Scope::kJob) {
      v1::Options::GetReflection()->ClearField(&options, field);
    }
  }
  return options;
}

bool NeedsCalibration(const v1::Options& options) {
  return std::ranges::any_of(*SchemesOf(options), [](const Scheme& scheme) {
    return scheme.precision == v1::PRECISION_INTEGER &&
           scheme.calibrate_mode != v1::CALIBRATE_MODE_GLOBAL_SCALE;
  });
}

bool PacksFourBits(const v1::Options& options) {
  return options.format() == v1::FORMAT_QDQ &&
         TargetFor(options).in_onnx_runtime &&
         (options.has_max_size() ||
          std::ranges::any_of(*SchemesOf(options), &Scheme::HasFourBitWeights));
}

int64_t OpsetFor(const v1::Options& options) {
  int64_t opset = kMinOpset;
  if (PacksFourBits(options) ||
      TargetFor(options).Has(Rung::kWideActivations)) {
    return kWideIntegerOpset;
  }
  const std::vector<Scheme> schemes = *SchemesOf(options);
  for (const Scheme& scheme : schemes) {
    if (scheme.IsWide() || scheme.block_size > 0 ||
        scheme.HasFourBitWeights()) {
      return kWideIntegerOpset;
    }
    if (scheme.in_half || scheme.input_type == DType::kFloat8) {
      opset = kGeluOpset;
    }
  }
  return opset;
}

bool AsksForRefinement(const v1::Options& options) {
  return options.equalize() || options.smooth() || options.range_search() ||
         options.adaptive_rounding() || options.bias_correction() ||
         options.goal_sqnr() > 0 || HasBudget(options);
}

}  // namespace quantd
