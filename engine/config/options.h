#ifndef QUANTD_ENGINE_CONFIG_OPTIONS_H_
#define QUANTD_ENGINE_CONFIG_OPTIONS_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "quantd/v1/options.pb.h"

namespace quantd {

// Checks the options and fills in the preset's values. What depends on the
// layer or on other options stays unset, and is in each layer's Scheme.
// Resolving the result again changes nothing.
absl::StatusOr<v1::Options> ResolveOptions(v1::Options options);

// The same for a request that brings a plan, which was made with `planned`.
// Refuses options that would have made another plan.
absl::StatusOr<v1::Options> ResolveOptions(const v1::Options& options,
                                           const v1::Options& planned);

// The same for comparing two models, which takes only a few of the options.
absl::StatusOr<v1::Options> ResolveComparisonOptions(v1::Options options);

// The resolved options that a plan keeps.
v1::Options OptionsOfPlan(v1::Options options);

// Whether resolved options take some range from data.
bool NeedsCalibration(const v1::Options& options);

// Whether resolved options have some weights stored two to a byte.
bool PacksFourBits(const v1::Options& options);

// The opset that has the types which resolved options ask for.
int64_t OpsetFor(const v1::Options& options);

// Whether resolved options ask for work that goes layer by layer.
bool AsksForRefinement(const v1::Options& options);

}  // namespace quantd

#endif  // QUANTD_ENGINE_CONFIG_OPTIONS_H_
