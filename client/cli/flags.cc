#include "client/cli/flags.h"

#include <cmath>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "client/cpp/data/errors.h"
#include "client/cpp/data/text.h"
#include "google/protobuf/json/json.h"

namespace quantd {
namespace {

constexpr uint64_t kMaxConfigBytes = 16 << 20;

// On the command line, TARGET_X86 is x86. Hyphens and underscores are alike.
template <typename Enum>
absl::StatusOr<Enum> ParseEnum(std::string_view flag, std::string_view word) {
  const auto& type = *google::protobuf::GetEnumDescriptor<Enum>();
  const std::string_view prefix =
      absl::StripSuffix(type.value(0)->name(), "UNSPECIFIED");
  std::vector<std::string> choices;
  for (int index = 1; index < type.value_count(); ++index) {
    choices.push_back(absl::AsciiStrToLower(
        absl::StripPrefix(type.value(index)->name(), prefix)));
    if (absl::EqualsIgnoreCase(choices.back(),
                               absl::StrReplaceAll(word, {{"-", "_"}}))) {
      return static_cast<Enum>(type.value(index)->number());
    }
  }
  return BadInput(flag, ": expected ", absl::StrJoin(choices, " or "),
                  ", but got ", Quoted(word));
}

absl::StatusOr<v1::Options> ReadConfig(const std::string& path) {
  ASSIGN_OR_RETURN(const SharedBytes bytes, MapInput(path, kMaxConfigBytes));
  v1::Options options;
  const absl::Status parsed = google::protobuf::json::JsonStringToMessage(
      DecodeTextFile(bytes.view()), &options);
  if (!parsed.ok()) return BadInput(parsed.message());
  return options;
}

// N, or HEIGHTxWIDTH.
absl::StatusOr<ImageSize> ParseSize(std::string_view text) {
  const std::vector<std::string_view> parts =
      absl::StrSplit(text, absl::ByAnyChar("xX,"));
  ImageSize size;
  if (parts.size() > 2 || !absl::SimpleAtoi(parts.front(), &size.height) ||
      !absl::SimpleAtoi(parts.back(), &size.width) || size.height < 1 ||
      size.width < 1) {
    return BadInput("expected N or HEIGHTxWIDTH, but got ", Quoted(text));
  }
  RETURN_IF_ERROR(CheckImageSize(size));
  return size;
}

absl::StatusOr<std::vector<float>> ParseNumbers(std::string_view text) {
  std::vector<float> numbers;
  if (text.empty()) return numbers;
  for (const std::string_view part : absl::StrSplit(text, ',')) {
    if (!absl::SimpleAtof(part, &numbers.emplace_back())) {
      return BadInput("expected numbers with commas between, but got ",
                      Quoted(text));
    }
  }
  return numbers;
}

}  // namespace

absl::StatusOr<v1::Options> ParseOptions(const OptionFlags& flags) {
  v1::Options options;
  if (!flags.config.empty()) {
    ASSIGN_OR_RETURN(options, Within(flags.config, ReadConfig(flags.config)));
  }
  if (!flags.target.empty()) {
    ASSIGN_OR_RETURN(const auto target,
                     ParseEnum<v1::Target>("--target", flags.target));
    options.set_target(target);
  }
  if (!flags.calibrate_mode.empty()) {
    ASSIGN_OR_RETURN(
        const auto mode,
        ParseEnum<v1::CalibrateMode>("--calibrate-mode", flags.calibrate_mode));
    options.set_calibrate_mode(mode);
  }
  if (flags.min_sqnr == "off") {
    options.set_min_sqnr_off(true);
  } else if (!flags.min_sqnr.empty()) {
    double decibels = 0;
    if (!absl::SimpleAtod(flags.min_sqnr, &decibels) ||
        !std::isfinite(decibels)) {
      return BadInput("--min-sqnr: expected a number of dB or off, but got ",
                      Quoted(flags.min_sqnr));
    }
    options.set_min_sqnr(decibels);
  }
  if (!flags.exclude.empty()) {
    options.mutable_exclude()->mutable_values()->Assign(flags.exclude.begin(),
                                                        flags.exclude.end());
  }
  return options;
}

absl::StatusOr<ImageOptions> ParseImageOptions(const ImageFlags& flags) {
  ImageOptions options{.bgr = flags.bgr};
  if (!flags.resize.empty()) {
    ASSIGN_OR_RETURN(const ImageSize size,
                     Within("--resize", ParseSize(flags.resize)));
    if (flags.resize.find_first_of("xX,") == std::string::npos) {
      options.resize_shorter_side = size.height;
    } else {
      options.resize = size;
    }
  }
  if (!flags.crop.empty()) {
    ASSIGN_OR_RETURN(options.crop, Within("--crop", ParseSize(flags.crop)));
  }
  ASSIGN_OR_RETURN(options.mean, Within("--mean", ParseNumbers(flags.mean)));
  ASSIGN_OR_RETURN(options.deviation,
                   Within("--std", ParseNumbers(flags.deviation)));
  if (flags.pixel_max == "1" || flags.pixel_max == "255") {
    options.pixel_max = std::stof(flags.pixel_max);
  } else if (!flags.pixel_max.empty()) {
    return BadInput("--pixel-max: expected 1 or 255, but got ",
                    Quoted(flags.pixel_max));
  }
  return options;
}

}  // namespace quantd
