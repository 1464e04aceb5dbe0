// Treats the fields of v1::Options alike, by what each applies to.
#ifndef QUANTD_ENGINE_CONFIG_OPTION_FIELDS_H_
#define QUANTD_ENGINE_CONFIG_OPTION_FIELDS_H_

#include <vector>

#include "absl/status/status.h"
#include "google/protobuf/descriptor.h"
#include "quantd/v1/options.pb.h"

namespace quantd {

using OptionField = google::protobuf::FieldDescriptor;

enum class Scope {
  kLayer,    // Makes the plan, and may be overridden.
  kPlan,     // Makes the plan.
  kRealize,  // Says how a plan is written as a model.
  kCheck,    // Says how two models are compared.
  kJob,      // Changes neither the plan nor the model.
};

Scope ScopeOf(const OptionField& field);

std::vector<const OptionField*> FieldsSetIn(const v1::Options& options);

// Refuses fields and enum values that this server does not know, since ignoring
// a newer client's option would return something not asked for. Clears enums
// that are set to UNSPECIFIED.
absl::Status CheckKnown(v1::Options& options);

// Gives `options` each field of `defaults` that it has not set.
void FillIn(const v1::Options& defaults, v1::Options& options);

// A copy with nothing but that field.
v1::Options Only(const OptionField& field, v1::Options options);

}  // namespace quantd

#endif  // QUANTD_ENGINE_CONFIG_OPTION_FIELDS_H_
