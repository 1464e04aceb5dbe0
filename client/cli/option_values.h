// How the fields of Options, and their values, are written by people.
#ifndef QUANTD_CLIENT_CLI_OPTION_VALUES_H_
#define QUANTD_CLIENT_CLI_OPTION_VALUES_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "google/protobuf/descriptor.h"
#include "quantd/v1/options.pb.h"

namespace quantd {

using OptionField = google::protobuf::FieldDescriptor;

// Such as "--nbit-input".
std::string FlagName(const OptionField& field);

// Takes nbit_input, nbit-input or nbitInput.
absl::StatusOr<const OptionField*> FindOption(std::string_view name);

// The values but the unspecified one, such as "x86_vnni" for TARGET_X86_VNNI.
std::vector<std::string> EnumWords(
    const google::protobuf::EnumDescriptor& type);

// Takes such a word, in any case and with hyphens too, or protobuf's name.
absl::StatusOr<int> ParseEnum(const google::protobuf::EnumDescriptor& type,
                              std::string_view word);

// Whether the field is a StringList or an IndexList.
bool IsList(const OptionField& field);

// Sets a field, or appends to a list the items that commas part. An `exclude`
// is always one item, since the name of a node may hold commas.
absl::Status SetOption(const OptionField& field, std::string_view text,
                       v1::Options& options);

}  // namespace quantd

#endif  // QUANTD_CLIENT_CLI_OPTION_VALUES_H_
