#include "engine/config/scheme.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <string_view>

#include "absl/status/status_macros.h"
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
    return Invalid("dtype_", kind, " is ", name,
                   "; expected int8, uint8, int16, uint16 or int32");
  }
  if (bits > BitWidth(type)) {
    return Invalid("nbit_", kind, " is ", bits, ", which dtype_", kind, " ",
                   name, " cannot hold");
  }
  if (type == DType::kInt32 && options.format() == v1::FORMAT_QDQ) {
    return Invalid("dtype_", kind, " is int32, which format qdq does not have");
  }
  if (target.int8_only && type != DType::kInt8) {
    return Invalid(target.name, " takes int8 alone, but each ", kind,
                   " would be ", name);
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

// These two have kernels in ONNX Runtime alone.
absl::Status ReadMatrixOptions(const v1::Options& options, const Target& target,
                               Scheme& scheme) {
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
      options.precision() != v1::PRECISION_FLOAT) {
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

}  // namespace

bool Scheme::IsWide() const {
  return BitWidth(input_type) > 8 || weight_bits > 8 ||
         (weight_type && BitWidth(*weight_type) > 8);
}

absl::StatusOr<Scheme> MakeScheme(const v1::Options& options) {
  const Target& target = TargetFor(options);
  Scheme scheme;
  RETURN_IF_ERROR(ReadInputs(options, target, scheme));
  RETURN_IF_ERROR(ReadWeights(options, target, scheme));
  RETURN_IF_ERROR(ReadMatrixOptions(options, target, scheme));
  RETURN_IF_ERROR(ReadCalibration(options, scheme));
  // Kernels for 8 bits sum in 32, whatever other layers may use.
  scheme.sum_bits = static_cast<int>(
      std::min(options.nbit_activation(), scheme.IsWide() ? kMaxSumBits : 32U));

  if (options.has_precision()) scheme.precision = options.precision();
  if (scheme.precision == v1::PRECISION_PREQUANTIZED) {
    return Invalid("precision should be float, weights_only or integer");
  }
  if (scheme.precision == v1::PRECISION_WEIGHTS_ONLY &&
      !target.Has(Rung::kWeightsOnly)) {
    return Invalid("precision is weights_only, which ", target.name,
                   " does not have");
  }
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
