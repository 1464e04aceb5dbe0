#include "engine/config/scheme.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"
#include "engine/base/invalid.h"
#include "engine/encoding/encoding.h"
#include "engine/targets/target.h"

namespace quantd {
namespace {

constexpr int kMinBits = 2;
constexpr int kMaxBits = 16;
// The rest of an int64 is room for the fixed-point multiply.
constexpr uint32_t kMaxSumBits = 60;

// `kind` is "input" or "weight".
absl::Status CheckOperand(std::string_view kind, int64_t bits, DType type,
                          const v1::Options& options, const Target& target) {
  if (bits < kMinBits || bits > kMaxBits) {
    return Invalid("nbit_", kind, " is ", bits, "; expected ", kMinBits, " to ",
                   kMaxBits);
  }
  const std::string name = DTypeName(type);
  if (!IsGridType(type)) {
    return Invalid(
        "dtype_", kind, " is ", name,
        "; expected int8, uint8, int16, uint16, int32 or float8e4m3fn");
  }
  if (bits > BitWidth(type)) {
    return Invalid("nbit_", kind, " is ", bits, ", which dtype_", kind, " ",
                   name, " cannot hold");
  }
  if (type == DType::kInt32 && options.format() == v1::FORMAT_QDQ) {
    return Invalid("dtype_", kind, " is int32, which format qdq does not have");
  }
  const std::vector<DType>& taken =
      kind == "input" ? target.input_types : target.weight_types;
  if (target.TakesOnlyQdq() && std::ranges::count(taken, type) == 0) {
    return Invalid(target.name, " takes ", DTypeName(taken.front()), " or ",
                   DTypeName(taken.back()), ", but each ", kind, " would be ",
                   name);
  }
  if (type == DType::kFloat8 && (!target.TakesOnlyQdq() || bits != 8)) {
    return Invalid("dtype_", kind, " ", name,
                   " needs target tensorrt, and 8 bits");
  }
  if (target.symmetric_only && !IsSigned(type)) {
    return Invalid("dtype_", kind, " is ", name, ", but ", target.name,
                   " is signed");
  }
  return absl::OkStatus();
}

absl::Status ReadInputs(const v1::Options& options, const Target& target,
                        Scheme& scheme) {
  const auto named = static_cast<DType>(options.dtype_input());
  int64_t bits =
      options.has_dtype_input() ? std::min(BitWidth(named), kMaxBits) : 8;
  if (options.has_nbit_input()) bits = options.nbit_input();
  scheme.input_type = options.has_dtype_input()
                          ? named
                          : SmallestType(bits, target.signed_activations);
  RETURN_IF_ERROR(
      CheckOperand("input", bits, scheme.input_type, options, target));
  scheme.input_bits = static_cast<int>(bits);
  scheme.symmetric = options.symmetric();
  if (target.rounds_everything && bits != BitWidth(scheme.input_type)) {
    return Invalid("nbit_input is ", bits, ", but ", target.name,
                   " takes 8 or 16");
  }
  if (target.rounds_everything && scheme.symmetric) {
    return Invalid(
        "symmetric is true, but ", target.name,
        " needs zero points, with which a grid stands in for a ReLU");
  }
  if (target.symmetric_only && !scheme.symmetric) {
    return Invalid("symmetric is false, but ", target.name,
                   " has no zero points");
  }
  return absl::OkStatus();
}

absl::Status ReadWeights(const v1::Options& options, const Target& target,
                         Scheme& scheme) {
  scheme.per_channel = options.per_channel();
  scheme.weight_scale = options.weight_scale();
  if (!options.has_nbit_weight() && !options.has_dtype_weight()) {
    return absl::OkStatus();
  }
  const auto named = static_cast<DType>(options.dtype_weight());
  const int64_t bits = options.has_nbit_weight()
                           ? int64_t{options.nbit_weight()}
                           : std::min(BitWidth(named), kMaxBits);
  const DType type = options.has_dtype_weight()
                         ? named
                         : SmallestType(bits, /*is_signed=*/true);
  RETURN_IF_ERROR(CheckOperand("weight", bits, type, options, target));
  if (options.has_dtype_weight()) scheme.weight_type = type;
  if (options.has_nbit_weight() || type != DType::kInt8) {
    scheme.weight_bits = static_cast<int>(bits);
  }
  // Else 8 bits are stored as uint8, which never saturates.
  const bool must_be_signed =
      scheme.weight_type == DType::kInt8 || scheme.input_type == DType::kInt8;
  if (target.in_onnx_runtime && target.may_saturate &&
      options.format() == v1::FORMAT_QDQ && scheme.weight_bits == 8 &&
      must_be_signed && !scheme.IsWide()) {
    return Invalid(
        "int8 weights of 8 bits saturate on x86 CPUs without VNNI; set target "
        "x86-vnni, nbit_weight 7, format integer, or leave the dtypes unset");
  }
  return absl::OkStatus();
}

// Where blocks of int4 are the only weights that a target stores alone.
absl::Status ReadInt4Blocks(const v1::Options& options, const Target& target,
                            Scheme& scheme) {
  scheme.block_size = options.has_weight_block_size()
                          ? options.weight_block_size()
                          : target.int4_blocks.front();
  if (scheme.weight_bits != 4 || scheme.weight_type || !scheme.per_channel ||
      options.dynamic_range() ||
      std::ranges::count(target.int4_blocks, scheme.block_size) == 0) {
    return Invalid(
        "precision weights_only on ", target.name,
        " needs nbit_weight 4, per_channel, and a weight_block_size of ",
        absl::StrJoin(target.int4_blocks, " or "));
  }
  return absl::OkStatus();
}

absl::Status ReadMatrixOptions(const v1::Options& options, const Target& target,
                               Scheme& scheme) {
  if (!target.int4_blocks.empty() &&
      options.precision() != v1::PRECISION_INTEGER &&
      (options.precision() == v1::PRECISION_WEIGHTS_ONLY ||
       options.weight_block_size() > 0)) {
    if (options.has_precision()) return ReadInt4Blocks(options, target, scheme);
    return Invalid("weight_block_size needs precision weights_only");
  }
  scheme.block_size = options.weight_block_size();
  scheme.dynamic_range = options.dynamic_range();
  if ((scheme.block_size > 0 || scheme.dynamic_range) &&
      !target.in_onnx_runtime) {
    return Invalid(
        scheme.dynamic_range ? "dynamic_range" : "weight_block_size",
        " needs a target of ONNX Runtime, and format qdq or its simulation");
  }
  if (scheme.block_size > 0 &&
      (!std::has_single_bit(scheme.block_size) || scheme.block_size < 16 ||
       scheme.block_size > 256)) {
    return Invalid("weight_block_size is ", scheme.block_size,
                   "; expected 16, 32, 64, 128 or 256");
  }
  if (scheme.block_size > 0 &&
      (options.precision() != v1::PRECISION_WEIGHTS_ONLY ||
       !scheme.per_channel) &&
      options.precision() != v1::PRECISION_FLOAT &&
      options.precision() != v1::PRECISION_FLOAT16) {
    return Invalid(
        "weight_block_size needs precision weights_only and per_channel, since "
        "no integer kernel takes blocks");
  }
  if (scheme.dynamic_range && (scheme.IsWide() || scheme.input_bits != 8)) {
    return Invalid(
        "dynamic_range works with inputs of 8 bits, and weights of up to 8");
  }
  return absl::OkStatus();
}

absl::Status ReadCalibration(const v1::Options& options, Scheme& scheme) {
  scheme.calibrate_mode = options.calibrate_mode();
  if (options.has_global_scale()) scheme.global_scale = options.global_scale();
  if (options.has_percentile()) scheme.percentile = options.percentile();
  if (!(scheme.global_scale > 0) ||
      !std::isnormal(static_cast<float>(scheme.global_scale))) {
    return Invalid("global_scale is ", scheme.global_scale,
                   "; expected a finite number above 0");
  }
  if (!(scheme.percentile > 50 && scheme.percentile <= 100)) {
    return Invalid("percentile is ", scheme.percentile,
                   "; expected above 50 and up to 100, such as 99.99");
  }
  return absl::OkStatus();
}

absl::Status ReadPrecision(const v1::Options& options, const Target& target,
                           Scheme& scheme) {
  if (options.has_precision()) scheme.precision = options.precision();
  if (scheme.precision == v1::PRECISION_PREQUANTIZED) {
    return Invalid(
        "precision should be float, float16, weights_only or integer");
  }
  if (scheme.precision == v1::PRECISION_WEIGHTS_ONLY &&
      !target.Has(Rung::kWeightsOnly) && target.int4_blocks.empty()) {
    return Invalid("precision is weights_only, which ", target.name,
                   " does not have");
  }
  scheme.in_half = options.dtype_float() == v1::DATA_TYPE_FLOAT16;
  if (options.has_dtype_float() &&
      options.dtype_float() != v1::DATA_TYPE_FLOAT32 &&
      !(scheme.in_half && target.has_half_scales)) {
    return Invalid(
        "dtype_float should be float32, or float16 with target tensorrt. "
        "For a model that is all float16, set precision float16");
  }
  if (scheme.precision != v1::PRECISION_FLOAT16) return absl::OkStatus();
  if (target.stays_in_integers || target.rounds_everything) {
    return Invalid("precision is float16, which ", target.name,
                   " does not have");
  }
  scheme.precision = v1::PRECISION_FLOAT;
  scheme.in_half = true;
  return absl::OkStatus();
}

// No kernel multiplies float8 by integers, so either type stands for both.
absl::StatusOr<v1::Options> WithFloat8ForBoth(v1::Options options) {
  constexpr v1::DataType kFloat8 = v1::DATA_TYPE_FLOAT8E4M3FN;
  if (options.dtype_input() != kFloat8 && options.dtype_weight() != kFloat8) {
    return options;
  }
  if (!options.has_dtype_input()) options.set_dtype_input(kFloat8);
  if (!options.has_dtype_weight()) options.set_dtype_weight(kFloat8);
  if (options.dtype_input() == options.dtype_weight()) return options;
  return Invalid(
      "dtype_input and dtype_weight should both be float8e4m3fn, or neither");
}

}  // namespace

bool Scheme::IsWide() const {
  return BitWidth(input_type) > 8 || weight_bits > 8 ||
         (weight_type && BitWidth(*weight_type) > 8);
}

absl::StatusOr<Scheme> MakeScheme(const v1::Options& given) {
  ASSIGN_OR_RETURN(const v1::Options options, WithFloat8ForBoth(given));
  const Target& target = TargetFor(options);
  Scheme scheme;
  RETURN_IF_ERROR(ReadInputs(options, target, scheme));
  RETURN_IF_ERROR(ReadWeights(options, target, scheme));
  RETURN_IF_ERROR(ReadMatrixOptions(options, target, scheme));
  RETURN_IF_ERROR(ReadCalibration(options, scheme));
  // Kernels for 8 bits sum in 32, whatever other layers may use.
  scheme.sum_bits = static_cast<int>(
      std::min(options.nbit_activation(), scheme.IsWide() ? kMaxSumBits : 32U));
  RETURN_IF_ERROR(ReadPrecision(options, target, scheme));
  // Who asks for a coarse grid, or for integers by name, wants to see them.
  scheme.fallback =
      options.has_fallback()
          ? options.fallback()
          : !target.stays_in_integers &&
                options.precision() != v1::PRECISION_INTEGER &&
                scheme.input_bits >= 8 && scheme.weight_bits.value_or(8) >= 8 &&
                scheme.calibrate_mode != v1::CALIBRATE_MODE_GLOBAL_SCALE;
  return scheme;
}

}  // namespace quantd
