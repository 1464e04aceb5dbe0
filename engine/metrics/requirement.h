#ifndef QUANTD_ENGINE_METRICS_REQUIREMENT_H_
#define QUANTD_ENGINE_METRICS_REQUIREMENT_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "quantd/v1/options.pb.h"

namespace quantd {

// The names of the metrics, and bounds on them.

struct MetricName {
  std::string_view name;
  // The tasks that have it. All do if there are none.
  std::vector<v1::Task> tasks;
  bool higher_is_better;
  // Its value for two equal models.
  double ideal;
  // Its distance from that grows about as the noise's power to this exponent.
  // 0 if less noise does not improve it.
  double exponent;
  // A default requirement needs so many answers, objects or vectors to go by.
  double least_items = 1;
  // It sees one kind of damage only, so a bound on it replaces no other
  // default.
  bool is_narrow = false;
};

// Null for an unknown one.
const MetricName* FindMetricName(std::string_view name);

struct Requirement {
  // From "kl<=0.05".
  static absl::StatusOr<Requirement> Parse(std::string_view text);
  std::string Text() const;
  bool IsMetBy(double value) const;

  std::string metric;
  bool is_least;  // Whether the bound is the least value, and not the most.
  double bound;
  bool is_default = false;
};

// From "83000000", "83MB" or "20%".
absl::StatusOr<uint64_t> ParseMaxSize(std::string_view text,
                                      uint64_t float_bytes);

// Such as "detection".
std::string TaskWord(v1::Task task);

}  // namespace quantd

#endif  // QUANTD_ENGINE_METRICS_REQUIREMENT_H_
