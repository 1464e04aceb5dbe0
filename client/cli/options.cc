#include "client/cli/options.h"

#include <set>
#include <string>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "client/cli/config_file.h"
#include "client/cli/option_values.h"
#include "client/cpp/data/errors.h"
#include "client/cpp/data/text.h"

namespace quantd {
namespace {

// Takes "nbit_weight=4,calibrate_mode=percentile".
absl::Status SetFromSettings(std::string_view settings, v1::Options& options) {
  for (const std::string_view setting : absl::StrSplit(settings, ',')) {
    const size_t equals = setting.find('=');
    if (equals == std::string_view::npos) {
      return BadInput("expected OPTION=VALUE, but got ", Quoted(setting));
    }
    const auto name = absl::StripAsciiWhitespace(setting.substr(0, equals));
    const auto value = absl::StripAsciiWhitespace(setting.substr(equals + 1));
    ASSIGN_OR_RETURN(const OptionField* field, FindOption(name));
    RETURN_IF_ERROR(Within(name, SetOption(*field, value, options)));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::Options> ParseOptions(const OptionFlags& flags) {
  v1::Options options;
  if (!flags.config.empty()) {
    RETURN_IF_ERROR(Within(flags.config, SetFromConfig(flags.config, options)));
  }
  std::set<const OptionField*> given;
  for (const auto& [flag, text] : flags.values) {
    ASSIGN_OR_RETURN(const OptionField* field,
                     FindOption(absl::StripPrefix(flag, "--")));
    if (given.insert(field).second) {
      v1::Options::GetReflection()->ClearField(&options, field);
    }
    RETURN_IF_ERROR(Within(flag, SetOption(*field, text, options)));
  }
  for (const auto& [nodes, settings] : flags.overrides) {
    const std::string place = "--override " + Quoted(nodes);
    if (ToUtf8(nodes, "UTF-8") != nodes) return BadInput(place, ": not UTF-8");
    v1::Override& added = *options.add_overrides();
    added.set_nodes(nodes);
    RETURN_IF_ERROR(
        Within(place, SetFromSettings(settings, *added.mutable_options())));
  }
  return options;
}

}  // namespace quantd
