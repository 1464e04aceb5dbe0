#ifndef QUANTD_ENGINE_METRICS_DIFFERENCE_H_
#define QUANTD_ENGINE_METRICS_DIFFERENCE_H_

#include <cstdint>
#include <span>

#include "engine/graph/tensor.h"
#include "engine/runtime/value.h"

namespace quantd {

inline constexpr double kSqnrLimitDb = 200;
// A masked element is -1e4 or lower.
inline constexpr double kMasked = -5e3;

// How far results are from the expected ones, as sums that add across samples.
struct Difference {
  Difference& operator+=(const Difference& other);

  // Within +-kSqnrLimitDb; the lower limit if anything is `broken`.
  double SqnrDb() const;
  double Cosine() const;

  double signal = 0;  // Sum of expected^2.
  double noise = 0;   // Sum of (actual - expected)^2.
  double actual_power = 0;
  double max_error = 0;
  int64_t compared = 0;
  int64_t undefined = 0;   // Elements left out because NaN was expected.
  int64_t broken = 0;      // Elements that are not finite where they should be.
  int64_t exact = 0;       // Classes, indices or strings.
  int64_t mismatches = 0;  // Those of them that differ.
  int64_t shape_mismatches = 0;
};

// Adds up two maps of differences, or of any other sums.
template <typename Map>
void AddEach(const Map& more, Map& total) {
  for (const auto& [key, sums] : more) total[key] += sums;
}

// Compares element by element. What one side has beyond the other is all error.
// A masked element, hugely negative on both sides, is left out: it would drown
// every real error. An integer or a string is either right or wholly wrong.
Difference Compare(std::span<const Tensor> expected,
                   std::span<const Tensor> actual);

// The same for two float32 values inside a model.
Difference Compare(const Value& expected, const Value& actual);

// Short integers are measurements, such as pixels or sound. Longer ones are
// classes or indices, for which a near miss is no better than a far one.
bool IsMeasurement(DType type);

}  // namespace quantd

#endif  // QUANTD_ENGINE_METRICS_DIFFERENCE_H_
