#include "engine/quantize/scheme.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <string_view>

#include "absl/status/status_macros.h"
#include "engine/invalid.h"
#include "engine/quantize/grids.h"

namespace quantd {
namespace {

constexpr int kMinBits = 2;
constexpr int kMaxBits = 16;
// The rest of an int64 is room for the fixed-point multiply.
constexpr uint32_t kMaxSumBits = 60;

// `kind` is "input" or "weight".
absl::Status CheckOperand(std::string_view kind, int64_t bits,
                          v1::DataType type, const v1::Options& options,
                          const Rules& rules) {
  if (bits < kMinBits || bits > kMaxBits) {
    return Invalid("nbit_", kind, " is ", bits, "; expected ", kMinBits, " to ",
                   kMaxBits);
  }
  const std::string name = DTypeName(static_cast<DType>(type));
  if (!IsGridType(type)) {
    return Invalid("dtype_", kind, " is ", name,
                   "; expected int8, uint8, int16, uint16 or int32");
  }
  if (bits > BitsOf(type)) {
    return Invalid("nbit_", kind, " is ", bits, ", which dtype_", kind, " ",
                   name, " cannot hold");
  }
  if (type == v1::DATA_TYPE_INT32 && options.format() == v1::FORMAT_QDQ) {
    return Invalid("dtype_", kind, " is int32, which format qdq does not have");
  }
  if (rules.kernels == Kernels::kTensorRt && type != v1::DATA_TYPE_INT8) {
    return Invalid("target tensorrt takes int8 alone, but each ", kind,
                   " would be ", name);
  }
  if (rules.symmetric_only && !IsSigned(type)) {
    return Invalid("dtype_", kind, " is ", name,
                   ", but the integer format and its simulation are signed");
  }
  return absl::OkStatus();
}

absl::Status ReadInputs(const v1::Options& options, const Rules& rules,
                        Scheme& scheme) {
  int64_t bits = options.has_dtype_input()
                     ? std::min(BitsOf(options.dtype_input()), kMaxBits)
                     : 8;
  if (options.has_nbit_input()) bits = options.nbit_input();
  scheme.input_type = options.has_dtype_input()
                          ? options.dtype_input()
                          : SmallestType(bits, rules.signed_activations);
  RETURN_IF_ERROR(
      CheckOperand("input", bits, scheme.input_type, options, rules));
  scheme.input_bits = static_cast<int>(bits);
  scheme.symmetric = options.symmetric();
  if (rules.symmetric_only && !scheme.symmetric) {
    return Invalid(
        "symmetric is false, but target tensorrt, the integer format and its "
        "simulation have no zero points");
  }
  return absl::OkStatus();
}

absl::Status ReadWeights(const v1::Options& options, const Rules& rules,
                         Scheme& scheme) {
  scheme.per_channel = options.per_channel();
  scheme.weight_scale = options.weight_scale();
  if (!options.has_nbit_weight() && !options.has_dtype_weight()) {
    return absl::OkStatus();
  }
  const int64_t bits = options.has_nbit_weight()
                           ? int64_t{options.nbit_weight()}
                           : std::min(BitsOf(options.dtype_weight()), kMaxBits);
  const v1::DataType type = options.has_dtype_weight()
                                ? options.dtype_weight()
                                : SmallestType(bits, /*is_signed=*/true);
  RETURN_IF_ERROR(CheckOperand("weight", bits, type, options, rules));
  if (options.has_dtype_weight()) scheme.weight_type = type;
  if (options.has_nbit_weight() || type != v1::DATA_TYPE_INT8) {
    scheme.weight_bits = static_cast<int>(bits);
  }
  // Else 8 bits are stored as uint8, which never saturates.
  const bool must_be_signed = scheme.weight_type == v1::DATA_TYPE_INT8 ||
                              scheme.input_type == v1::DATA_TYPE_INT8;
  if (options.target() == v1::TARGET_X86 &&
      options.format() == v1::FORMAT_QDQ && scheme.weight_bits == 8 &&
      must_be_signed && !scheme.IsWide()) {
    return Invalid(
        "int8 weights of 8 bits saturate on x86 CPUs without VNNI; set target "
        "x86-vnni, nbit_weight 7, format integer, or leave the dtypes unset");
  }
  return absl::OkStatus();
}

// These two have kernels in ONNX Runtime alone.
absl::Status ReadMatrixOptions(const v1::Options& options, const Rules& rules,
                               Scheme& scheme) {
  scheme.block_size = options.weight_block_size();
  scheme.dynamic_range = options.dynamic_range();
  if ((scheme.block_size > 0 || scheme.dynamic_range) &&
      rules.kernels != Kernels::kOnnxRuntime) {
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
  return BitsOf(input_type) > 8 || weight_bits > 8 ||
         (weight_type && BitsOf(*weight_type) > 8);
}

absl::StatusOr<Scheme> MakeScheme(const v1::Options& options,
                                  const Rules& rules) {
  Scheme scheme;
  RETURN_IF_ERROR(ReadInputs(options, rules, scheme));
  RETURN_IF_ERROR(ReadWeights(options, rules, scheme));
  RETURN_IF_ERROR(ReadMatrixOptions(options, rules, scheme));
  RETURN_IF_ERROR(ReadCalibration(options, scheme));
  // Kernels for 8 bits sum in 32, whatever other layers may use.
  scheme.sum_bits = static_cast<int>(
      std::min(options.nbit_activation(), scheme.IsWide() ? kMaxSumBits : 32U));

  if (options.has_precision()) scheme.precision = options.precision();
  if (scheme.precision == v1::PRECISION_PREQUANTIZED) {
    return Invalid("precision should be float, weights_only or integer");
  }
  if (scheme.precision == v1::PRECISION_WEIGHTS_ONLY && rules.symmetric_only) {
    return Invalid(
        "precision is weights_only, which target tensorrt, the integer format "
        "and its simulation do not have");
  }
  // Who asks for a coarse grid, or for integers by name, wants to see them.
  scheme.fallback =
      options.has_fallback()
          ? options.fallback()
          : rules.kernels != Kernels::kIntegerFormat &&
                options.precision() != v1::PRECISION_INTEGER &&
                scheme.input_bits >= 8 && scheme.weight_bits.value_or(8) >= 8 &&
                scheme.calibrate_mode != v1::CALIBRATE_MODE_GLOBAL_SCALE;
  return scheme;
}

}  // namespace quantd
