#ifndef QUANTD_ENGINE_CONFIG_SCHEME_H_
#define QUANTD_ENGINE_CONFIG_SCHEME_H_

#include <optional>

#include "absl/status/statusor.h"
#include "engine/graph/tensor.h"
#include "quantd/v1/options.pb.h"

namespace quantd {

inline constexpr double kDefaultGlobalScale = 8;
inline constexpr double kDefaultPercentile = 99.999;

// The options of one layer, with every default that follows from the others.
struct Scheme {
  // Whether an operand is stored in more than 8 bits.
  bool IsWide() const;
  bool operator==(const Scheme&) const = default;
  // Whether int4 holds the weights, and no other type was asked for.
  bool HasFourBitWeights() const {
    return weight_bits.value_or(8) <= 4 && !weight_type;
  }

  v1::Precision precision = v1::PRECISION_INTEGER;
  bool fallback = true;
  bool in_half = false;  // Whether its floats are to be float16.

  int input_bits = 8;
  DType input_type = DType::kUint8;
  bool symmetric = false;
  v1::CalibrateMode calibrate_mode = v1::CALIBRATE_MODE_MSE;
  double global_scale = kDefaultGlobalScale;
  double percentile = kDefaultPercentile;
  // Where the readers of a tensor disagree on the above, the highest wins.
  int priority = 0;

  // Unset: the most that the kernel takes safely.
  std::optional<int> weight_bits;
  std::optional<DType> weight_type;
  bool per_channel = true;
  v1::WeightScale weight_scale = v1::WEIGHT_SCALE_FIT;
  uint32_t block_size = 0;
  bool dynamic_range = false;

  int sum_bits = 32;
};

// For options that have their preset's values. Refuses what the target forbids.
absl::StatusOr<Scheme> MakeScheme(const v1::Options& given);

}  // namespace quantd

#endif  // QUANTD_ENGINE_CONFIG_SCHEME_H_
