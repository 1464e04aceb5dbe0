#include "engine/options.h"

#include <cmath>
#include <string>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "google/protobuf/unknown_field_set.h"

namespace quantd {
namespace {

constexpr double kDefaultMinSqnrDb = 10;

absl::Status UnknownValue(std::string_view option, int value,
                          const google::protobuf::EnumDescriptor& known) {
  std::string message =
      absl::StrCat("option ", option, " is ", value, "; expected one of");
  for (int i = 1; i < known.value_count(); ++i) {
    absl::StrAppend(&message, " ", known.value(i)->name());
  }
  return absl::InvalidArgumentError(message);
}

}  // namespace

absl::StatusOr<v1::Options> ResolveOptions(v1::Options options) {
  // Ignoring a newer client's option would return something not asked for.
  if (!options.unknown_fields().empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("unknown option with field number ",
                     options.unknown_fields().field(0).number(),
                     "; is the client newer than this server?"));
  }
  if (!v1::Target_IsValid(options.target())) {
    return UnknownValue("target", options.target(), *v1::Target_descriptor());
  }
  if (!v1::CalibrateMode_IsValid(options.calibrate_mode())) {
    return UnknownValue("calibrate_mode", options.calibrate_mode(),
                        *v1::CalibrateMode_descriptor());
  }
  if (!std::isfinite(options.min_sqnr())) {
    return absl::InvalidArgumentError(
        absl::StrCat("option min_sqnr is ", options.min_sqnr(),
                     "; expected a finite number of dB, or min_sqnr_off"));
  }
  if (options.target() == v1::TARGET_UNSPECIFIED) {
    options.set_target(v1::TARGET_X86);
  }
  if (options.calibrate_mode() == v1::CALIBRATE_MODE_UNSPECIFIED) {
    options.set_calibrate_mode(v1::CALIBRATE_MODE_MSE);
  }
  if (!options.has_min_sqnr() && !options.min_sqnr_off()) {
    options.set_min_sqnr(kDefaultMinSqnrDb);
  }
  return options;
}

absl::StatusOr<std::vector<std::string>> ExcludedNodes(
    const v1::Options& options, const Model& model) {
  const auto& named = options.exclude().values();
  const absl::flat_hash_set<std::string> wanted(named.begin(), named.end());
  absl::flat_hash_set<std::string> found;
  std::vector<std::string> excluded;
  ForEachNode(model.graph, [&](const Node& node) {
    for (const std::string& origin : node.origins) {
      if (!wanted.contains(origin)) continue;
      found.insert(origin);
      excluded.push_back(node.name);
      for (const Graph& subgraph : node.subgraphs) {
        ForEachNode(subgraph,
                    [&](const Node& inner) { excluded.push_back(inner.name); });
      }
    }
  });
  for (const std::string& name : named) {
    if (!found.contains(name)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "option exclude names '", name, "', but the model has no such node"));
    }
  }
  return excluded;
}

}  // namespace quantd
